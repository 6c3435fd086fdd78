// Decides how closely values are watched. Checking each op is exact, but reads every result a second time and
// waits for a device after each. So only the first steps go that way. Later ones are taped, and only what
// they leave behind is read: outputs, the loss, gradients and state. All of that has landed before the
// update. A value there that is not finite is an alarm. The tape is then replayed with every op checked,
// while the weights are still the step's own, and the rest of that step and the next are checked op by op.
#pragma once

#include <set>

#include "batches.h"
#include "tape.h"

namespace culprit::probes::adapter {

class NanMonitor {
 public:
  explicit NanMonitor(TorchHost& host) : host_(host) {}

  /// Whether the call is checked as it runs.
  bool checks(const CallFacts& call) const { return is_exact() || call.site.has(kFetching); }
  bool is_exact() const { return exact_stretches_ > 0; }
  /// Whether its kernels go on the tape.
  bool tapes_kernels_of(const CallFacts& call) const;

  /// Before the op can overwrite its operands.
  void before(const Call& call);
  /// `began` is the tape's time after before(), and `number` is what the op returned, if that is a number.
  void after(Call& call, std::int64_t began, std::optional<double> number);
  void note_graph_grew() { has_open_graph_ = true; }
  /// Before a DataLoader's batch enters the history, and after.
  void before_batch();
  void note_batch(const Batch& batch, const std::vector<NamedTensor>& tensors);
  void before_backward(const std::vector<at::Tensor>& roots, bool is_scaled);
  void after_backward(const std::vector<at::Tensor>& gradients, bool has_accumulated);
  /// Unless the update has done it, checks the gradients of a step that a GradScaler may have skipped.
  void after_scaler_step();

  /// Waits for all that the tape has left behind, and begins a new tape.
  void settle();
  /// Has the taints catch up with the program, because a non-finite value was seen.
  void sound_alarm();
  void start_afresh();

 private:
  /// What tells one kind of non-finite value from another: the line, op and size of its write, and NaN or
  /// not.
  using Kind = std::tuple<Handle, const Op*, std::int64_t, bool>;

  /// For which values a reading sounds an alarm.
  enum class Alarm : std::uint8_t {
    OnNan,      ///< An infinity may be a mask.
    OnUnknown,  ///< Any that is not finite, unless it is known, or of a kind that has proved harmless.
    Always,     ///< Any that is not finite.
  };

  struct UncheckedBatch {
    Batch batch;
    std::vector<NamedTensor> tensors;
  };

  struct Gradient {
    WeakStorage storage;
    at::ScalarType dtype;
    WriteId write = kNoWrite;  ///< When it was read.
    bool needs_check = false;

    /// Undefined if it is gone.
    at::Tensor tensor() const;
  };

  bool ends_stretch(const Call& call) const;
  void read_operands(const Call& call);
  void read_what_is_sent(const Call& call);
  void share_wait(const Call& call);
  bool is_unread_output(const Operand& operand, const Call& reader);
  /// Gives what is to be called with the magnitude, once that has landed.
  std::function<void(double)> add_reading(const at::Tensor& tensor, Alarm alarm);
  void read(at::TensorList tensors, Alarm alarm);
  void read_weight_gradients();
  void note_norm(const Gradient& gradient, double norm);
  void read_leftovers(bool only_state);
  void note_magnitude(StorageId storage, WriteId write, double magnitude);
  void check_batches(StorageId only = nullptr);
  void check_gradients();
  void heed_alarms();
  void begin_stretch();

  TorchHost& host_;
  /// A stretch is what one tape holds: mostly a training step.
  static constexpr int kFirstStretches = 2;
  int exact_stretches_ = kFirstStretches;

  // Of the stretch.
  std::int64_t calls_ = 0;
  int batches_ = 0, outputs_read_ = 0;
  bool has_used_weights_ = false, has_gradients_ = false, has_shared_wait_ = false;
  bool has_gaps_ = false;        ///< A replay could not make one of its results again.
  bool has_open_graph_ = false;  ///< A backward() may be yet to come, so what is alive includes activations.

  Handle last_model_ = nullptr;
  std::set<Handle> backward_lines_;

  std::vector<UncheckedBatch> unchecked_batches_;
  bool has_alarm_ = false;
  /// A kind whose alarm led to no sink sounds no more, or a mask would have every step replayed.
  std::set<Kind> on_trial_, harmless_;
  std::int64_t events_before_trial_ = 0;
  std::vector<Gradient> gradients_;  ///< Of the last backward(), if unchecked.
  std::vector<Gradient> weight_gradients_;
  bool has_bad_gradient_ = false;
};

}  // namespace culprit::probes::adapter
