#pragma once

#include <map>

#include "probes/hosts/engine/trace.h"

namespace culprit::probes {

/// Launches a traced kernel again on altered inputs, to learn which of them one result depends on.
class Experiment {
 public:
  /// `result` is an element that `launch` wrote.
  Experiment(const Trace& trace, const Launch& launch, const Element& result);

  /// Alters an element that the launch reads, for this and later trials.
  void set(const Element& input, double value);
  /// The result for the inputs as they are now.
  double run();

 private:
  const Launch& launch_;
  Element result_;
  std::map<const Content*, std::vector<std::byte>> inputs_;
};

}  // namespace culprit::probes
