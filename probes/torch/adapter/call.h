// One op that the program called, as the probes see it. The ops that it calls in turn are not shown.
#pragma once

#include <c10/util/SmallVector.h>

#include "site.h"
#include "values.h"

namespace culprit::adapter {

/// Counts the results that the history has recorded, and so orders everything that happens.
using Moment = std::int64_t;

struct Operand {
  at::Tensor tensor;
  int argument = 0;
  bool is_read = true;
  bool is_written = false;
  bool is_statistic = false;  ///< A running statistic, which is written although no schema says so.
  std::int64_t version = 0;   ///< Before the call.
};

struct Call {
  const Op* op = nullptr;
  Site site;  ///< In a backward pass, it names the forward op.
  Moment moment = 0;
  c10::SmallVector<Operand, 6> operands;    ///< The plain tensors among the arguments.
  c10::SmallVector<at::Tensor, 3> results;  ///< The plain tensors returned in memory of their own.
  bool spells_non_finite = false;           ///< An argument is a literal infinity or NaN.
  /// A step of one of PyTorch's optimizers, where only the parameters are worth following.
  bool is_bookkeeping = false;
};

/// Zero for an inference tensor, which has no counter.
inline std::int64_t version_of(const at::Tensor& tensor) {
  const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
  return counter.enabled() ? counter.current_version() : 0;
}

}  // namespace culprit::adapter
