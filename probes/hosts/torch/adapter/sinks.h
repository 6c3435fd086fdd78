// The places where a tainted value may matter. The rules hear of each, and judge whether it did harm.
#pragma once

#include <c10/util/flat_hash_map.h>

#include "diagnosis/origin.h"

namespace culprit::probes::adapter {

class Sinks {
 public:
  explicit Sinks(TorchHost& host) : host_(host) {}

  /// Learns which modules are models. A transform or a metric is a module too, and may well return NaN.
  void note_call(const Call& call);
  /// An op read tainted values. Outside the module that made them, they are its output.
  void note_read(const Taint& taint, const Call& call);
  /// An op made only finite values of tainted ones.
  void note_absorbed(const Taint& taint, const CallSite& reader);
  /// In a gradient that backward() has left. It counts if no update follows, which would be its sink.
  void in_gradient(const Taint& taint);
  void in_loss(const Taint& taint, const CallSite& backward);
  /// A parameter or buffer that was finite is so no longer.
  void in_state(const Taint& taint);
  /// False if the storage's values have no known origin.
  bool set_off_assert(StorageId storage, const CallSite& site);
  /// The program dies of a check on these values. False if they are only a mask.
  bool in_check(const Taint& taint, const CallSite& site);
  /// It dies of an assert, or the like, whose condition is that write. False if no tainted value decided it.
  bool failed_test(const Write& condition);
  /// It dies of an error that speaks of NaN. False unless the last values to leave PyTorch were tainted.
  bool failed_outside(const CallSite& site);
  /// The values go to another rank, or from a DataLoader's worker to its parent.
  void leaves_process(const Taint& taint, const CallSite& site);
  /// Looks among parameters and buffers for what was written through .data, or by a module itself. Unless
  /// `only_written`, also for results that a module has since assigned to a buffer.
  void sweep_state(bool only_written);

  /// How many times a value has come to a sink.
  std::int64_t events() const { return events_; }
  /// Whether no such value waits for the rest of its step.
  bool is_idle() const { return !in_step_ && !inspected_ && !overflow_; }

  void before_backward(bool is_scaled);
  void after_update();
  /// Whether a GradScaler has met tainted gradients, and so will skip the step.
  bool has_overflowed() const { return overflow_.has_value(); }
  void after_skipped_step(double loss_scale);
  void at_exit();

 private:
  /// The program has compared tainted values, asked about them, or taken them out of PyTorch.
  struct Look {
    Taint taint;
    WriteId first_write;
  };

  const Taint* taint_behind(const Write& condition) const;
  NonFinite event_for(const Taint& taint, NonFinite::Use use, std::optional<NanTrace::Sink> sink,
                      const CallSite& symptom);
  void in_output(const Taint& taint);
  void note_inspection(const Taint& taint, const Call& call);
  bool is_output(const Taint& taint) const;
  bool is_training(Handle model) const;

  TorchHost& host_;
  ska::flat_hash_set<Handle> models_;
  Handle last_model_ = nullptr;
  std::int64_t births_ = 0, events_ = 0;
  std::shared_ptr<Origin> in_step_;  ///< The origin that the rules know to be in this training step.
  /// A loss or a gradient that the loop has asked about. It skips the step if a forward is the next to come.
  std::optional<NonFinite> inspected_;
  std::optional<NonFinite> overflow_;
  std::optional<std::pair<NonFinite, std::shared_ptr<Origin>>> unused_gradient_;
  std::map<Handle, Look> looks_;                   ///< The latest of each line, since the last update.
  bool ran_backward_ = false, is_scaled_ = false;  ///< Since the last forward.
};

}  // namespace culprit::probes::adapter
