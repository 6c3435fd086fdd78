// What PyTorch raises itself. A program may expect and catch that, so the rules hear of it only if the
// program dies of it.
#pragma once

#include <variant>

#include "graph.h"
#include "probes/core/events.h"
#include "sites.h"

namespace culprit::probes::adapter {

class Refusals {
 public:
  explicit Refusals(TorchHost& host) : host_(host) {}

  void note_failed_call(const Call& call);
  void note_failed_backward(const std::string& message, const std::vector<at::Tensor>& roots);
  /// The program is ending with this exception.
  void explain_death(const std::string& message, const Traceback& traceback);

 private:
  TorchHost& host_;
  std::variant<std::monostate, OpRefused, FreedNodeReached, RootWithoutGraph> last_;
  CallSite raised_at_;
  Handle written_ = nullptr;  ///< The storage that the refused op was to write.
};

}  // namespace culprit::probes::adapter
