// What PyTorch raises itself. A program may expect and catch that, so the rules hear of it only if the
// program dies of it.
#pragma once

#include <variant>

#include "graph.h"
#include "origin.h"
#include "probes/core/events.h"
#include "probes/core/messages.h"
#include "sites.h"

namespace culprit::probes::adapter {

class Refusals {
 public:
  explicit Refusals(TorchHost& host) : host_(host) {}

  void note_failed_call(const Call& call);
  /// PyTorch's own Python has raised for these operands, before it came to an op.
  void note_refused(const CallSite& site, std::span<const Operand> operands, std::string container = {});
  void note_refused(WeightsRefused load);
  void note_failed_backward(const std::string& message, const std::vector<at::Tensor>& roots);
  /// The program, or one of its threads, is ending with this exception. False if it is not the last refusal.
  bool explain_death(const std::string& message, const Traceback& traceback);
  /// What was alive when the op failed that the program is dying of.
  const std::vector<Allocation>& live_at_failure() const { return live_; }
  void forget() { last_ = {}; }

 private:
  /// Whether anything has been written since the last refusal.
  bool has_moved_on() const;
  void look_at_values(const at::Tensor& tensor);
  /// `inner` is the op of its backward that raised, if one did.
  OpRefused refused_gradient(const Forward& forward, const OpRefused* inner) const;
  void note_raised(const CallSite& site);
  void explain_refusal(OpRefused refusal, const std::string& message);

  TorchHost& host_;
  std::variant<std::monostate, OpRefused, FreedNodeReached, RootWithoutGraph, WeightsRefused> last_;
  CallSite raised_at_;
  WriteId raised_before_ = 0;
  std::vector<Allocation> live_;  ///< Unwinding frees some, and only the error tells whether they matter.

  std::optional<Taint> spoiled_;  ///< Of the first operand, if the refused op wants finite ones.
  LeafWritten written_;           ///< What the refused op was to write, if anything.
};

}  // namespace culprit::probes::adapter
