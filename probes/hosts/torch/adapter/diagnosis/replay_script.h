// Writes the part of the tape that leads to a fault as PyTorch statements, with the tensors that they start
// from. culprit_watch/repros.py makes a script of them.
#pragma once

#include "probes/core/events.h"
#include "tape.h"

namespace culprit::probes::adapter {

/// A repro has no statements where the tape does not reach back to tensors that are still to be had.
class ReplayScripts {
 public:
  explicit ReplayScripts(TorchHost& host) : host_(host) {}

  /// Repeats a call on the tape, and fails if that result of it is not finite.
  Repro leading_to(const Call& call, const at::Tensor& result);
  /// Computes an operand of the call that is running, and fails if it is out of bounds.
  Repro leading_to(const Call& call, const at::Tensor& operand, const Bounds& bounds);
  /// Fails if a batch is not finite.
  Repro showing(const at::Tensor& batch, const CallSite& site);

  /// For a new tape.
  void forget_inputs() { inputs_.clear(); }

 private:
  class Writer;

  TorchHost& host_;
  /// Copies on the host, by slot and the place of its last write. Many births in a step start from the same.
  std::map<std::tuple<Tape::Index, Tape::Index, std::int64_t, std::int64_t>, at::Tensor> inputs_;
};

}  // namespace culprit::probes::adapter
