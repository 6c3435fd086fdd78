// Where one round of the training loop ends and the next begins. Nothing in a script says so.
#pragma once

#include <c10/util/flat_hash_map.h>

#include "call.h"

namespace culprit::probes::adapter {

class Steps {
 public:
  explicit Steps(TorchHost& host) : host_(host) {}

  /// A site that holds only the time. Its step counts updates, and its tick the loop's rounds.
  const CallSite& now() const { return now_; }

  /// The step with which this session began. Reports count from there.
  std::int64_t first() const { return first_; }
  /// With an update by hand that only the next backward() would end.
  std::int64_t completed() const { return now_.step + (is_step_by_hand() ? 1 : 0); }
  std::int64_t backward_passes() const { return backward_passes_; }

  /// A round begins when, after an update, the program comes back to a line that it ran before that.
  void note_forward(const CallSite& site);
  void note_writes(const Call& call);
  void before_backward();
  void after_optimizer_step();
  void at_exit();
  void start_afresh();

 private:
  /// Tells the rules of an update, if there has been one.
  void settle();
  /// Beside an optimizer, such a write is a part of its step, as the clipping of weights is. And a loop over
  /// the parameters may look like many rounds.
  bool is_step_by_hand() const { return has_updated_ && has_new_gradients_ && !has_optimizer_; }
  void end_step();
  void end_update_by_hand();
  void write_progress();

  TorchHost& host_;
  CallSite now_{.tick = 0};
  ska::flat_hash_set<Handle> lines_;  ///< Of this round.
  Handle last_line_ = nullptr;
  bool has_gradients_ = false, has_updated_ = false, is_round_over_ = false, has_optimizer_ = false;
  bool has_new_gradients_ = false;                ///< Since the last step.
  std::int64_t ops_ = 0;                          ///< Of forward code.
  std::int64_t first_ = 0, backward_passes_ = 0;  ///< Of this session.
};

}  // namespace culprit::probes::adapter
