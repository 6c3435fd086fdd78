// An outermost op from its start to its end. It reads the op's arguments and results, and shows the call to
// the rules and to the host's parts.
#pragma once

#include <ATen/SequenceNumber.h>

#include "bounds.h"

namespace culprit::probes::adapter {

class RunningCall {
 public:
  RunningCall(TorchHost& host, const Schema& schema, const CallSite& site);

  const Call& call() const { return call_; }

  void begin(Arguments arguments);
  /// In place of begin(), for a call that has run unseen.
  void add_written(const at::Tensor& tensor, std::int64_t version_before);
  void end(const std::vector<c10::IValue>& outputs);
  void fail();

 private:
  void note_number(double number, std::size_t place, bool is_value);
  void collect_axes(const c10::IValue& given);
  void collect_operands(Arguments arguments);
  void collect_results(const std::vector<c10::IValue>& outputs);
  void note_copy_to_host();
  void record();

  TorchHost& host_;
  Call call_;
  at::Tensor view_;  ///< A result that shares an operand's memory, where that is of interest.
  std::optional<double> scalar_;
  Range literals_{HUGE_VAL, -HUGE_VAL};  ///< Of the numbers that it computes with.
  c10::SmallVector<std::int64_t, 4> axes_;
  Mode mode_;
  std::int64_t first_node_ = static_cast<std::int64_t>(at::sequence_number::peek());
  std::int64_t began_;  ///< By the tape.
  std::vector<Demand> demands_;
  bool is_non_blocking_ = false;
};

}  // namespace culprit::probes::adapter
