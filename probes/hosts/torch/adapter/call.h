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
  bool is_parameter = false;
  std::int64_t version = 0;  ///< Before the call.
};

/// What is known of a call apart from its tensors.
struct CallFacts {
  const Schema* schema = nullptr;
  CallSite site;                   ///< In a backward pass, it names the forward op.
  WriteId first_write = 0;         ///< Its own writes are numbered from here.
  std::int64_t place = -1;         ///< On the tape, if it is there.
  bool spells_non_finite = false;  ///< An argument is a literal infinity or NaN.
  bool takes_rows = false;         ///< It is `operands[0][operands[1]]`.
  bool reads_back = false;         ///< It hands values to the program, which waits for them.
  bool lands_later = false;        ///< It copies from a device to the host, and does not wait.
  /// A step of one of PyTorch's optimizers, where only the parameters are worth following.
  bool is_bookkeeping = false;
  /// Of a loss with a reduction. An empty tuple stands for each operand.
  std::shared_ptr<const std::vector<c10::IValue>> loss_arguments;

  const Op& op() const { return *schema->op; }
};

struct Call : CallFacts {
  c10::SmallVector<Operand, 6> operands;    ///< The plain tensors among the arguments.
  c10::SmallVector<at::Tensor, 3> results;  ///< The plain tensors returned in memory of their own.
  bool lacks_operands = false;              ///< A replay could not make all of them again.

  /// Calls `visit(tensor, operand)` for what it made, with a null operand, and for what it wrote.
  void for_each_output(const auto& visit) const {
    for (const at::Tensor& result : results) visit(result, static_cast<const Operand*>(nullptr));
    for (const Operand& operand : operands) {
      if (operand.is_written || operand.is_statistic) visit(operand.tensor, &operand);
    }
  }
};

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

/// What `--save-repro` writes for a finding.
struct Repro {
  std::vector<NamedTensor> tensors;
  std::string script;                  ///< The statements that lead to the fault, if they are known,
  std::string fault;                   ///< its op and line in words,
  c10::DeviceType device = c10::kCPU;  ///< and where they compute.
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
