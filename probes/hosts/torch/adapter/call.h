// One op that the program called, with its tensors. The ops that it calls in turn are not shown.
#pragma once

#include <c10/util/SmallVector.h>

#include "probes/core/history.h"
#include "schemas.h"
#include "values.h"

namespace culprit::probes::adapter {

struct Operand {
  at::Tensor tensor;
  bool is_read = true;
  bool is_written = false;
  bool is_statistic = false;  ///< A running statistic, which is written although no schema says so.
  std::int64_t version = 0;   ///< Before the call.
};

struct Call {
  const Schema* schema = nullptr;
  CallSite site;                            ///< In a backward pass, it names the forward op.
  WriteId first_write = 0;                  ///< Its own writes are numbered from here.
  c10::SmallVector<Operand, 6> operands;    ///< The plain tensors among the arguments.
  c10::SmallVector<at::Tensor, 3> results;  ///< The plain tensors returned in memory of their own.
  bool spells_non_finite = false;           ///< An argument is a literal infinity or NaN.
  bool takes_rows = false;                  ///< It is `operands[0][operands[1]]`.
  /// A step of one of PyTorch's optimizers, where only the parameters are worth following.
  bool is_bookkeeping = false;

  const Op& op() const { return *schema->op; }
};

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

/// The operands of a call, under the names that a repro gives them.
inline std::vector<NamedTensor> named_operands(const Call& call) {
  std::vector<NamedTensor> named;
  for (const Operand& operand : call.operands)
    named.push_back({"operand." + std::to_string(named.size()), operand.tensor});
  return named;
}

class TorchHost;

}  // namespace culprit::probes::adapter
