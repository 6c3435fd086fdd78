#pragma once

#include "probes/hosts/engine/trace.h"

namespace culprit::probes {

/// The path of one non-finite value, from where it did harm back to where the trace first has it.
struct NonFiniteTrail {
  struct Step {
    KernelWrite write;
    double value;
  };

  std::vector<Step> steps;  ///< Latest first.
  Element first;
  /// Whether the last of `steps` made it of finite values. If not, `first` has no producer in the trace.
  bool is_born = false;
};

/// Whether each result depends only on the operands at its own position.
bool is_elementwise(const kernels::Kernel& kernel);

/// Follows only the values that did the harm, and not a mask or a discarded NaN beside them.
NonFiniteTrail follow_non_finite(const Trace& trace, Element harmful);

/// Whether a value that was born in the trail is an overflow: with small operands it would be finite.
bool is_overflow(const Trace& trace, const NonFiniteTrail& trail);

}  // namespace culprit::probes
