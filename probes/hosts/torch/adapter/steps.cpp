#include "steps.h"

#include <bit>

#include "torch_host.h"

namespace culprit::probes::adapter {

void Steps::note_forward(const CallSite& site) {
  ++ops_;
  const Handle line = site.entry != nullptr ? site.entry : line_at(site);
  if (line == std::exchange(last_line_, line) && !is_round_over_) return;
  if (!is_round_over_) return void(lines_.insert(line));
  if (lines_.count(line) == 0) return;
  if (has_updated_) end_update_by_hand();
  ++now_.tick;
  is_round_over_ = false;
  lines_.clear();
  lines_.insert(line);
}

void Steps::note_writes(const Call& call) {
  if (!has_gradients_ || has_updated_ || call.site.pass == Pass::Backward || call.site.has(kLoading) ||
      call.site.has(kConstructing))
    return;
  // A module may write its own weights, as an embedding with max_norm does.
  if (call.site.model != nullptr && call.site.pass != Pass::Update) return;
  has_updated_ = host_.storages.writes_parameter(call);
  // Updates by hand loop over the parameters, and that is no new round.
  if (!has_updated_) return;
  lines_.erase(last_line_);
  is_round_over_ = true;
  if (is_step_by_hand() && Optimizers::Step::current() == nullptr)
    host_.curves.end_step({.parameters = host_.parameters.alive()});
}

void Steps::settle() {
  host_.sinks.sweep_state(false);
  // A fused optimizer is called also when its GradScaler has told it to change nothing.
  if (std::exchange(has_updated_, false) && !host_.sinks.has_overflowed()) {
    host_.sinks.after_update();
    host_.debugger.emit(WeightsUpdated{});
  }
}

void Steps::before_backward() {
  end_update_by_hand();
  has_gradients_ = has_new_gradients_ = true;
  ++backward_passes_;
}

void Steps::end_step() {
  has_new_gradients_ = false;
  settle();
  if (std::has_single_bit<std::uint64_t>(++now_.step) && now_.step > 1) write_progress();
}

void Steps::end_update_by_hand() {
  if (is_step_by_hand()) return end_step();
  settle();
}

void Steps::write_progress() { host_.program.record("write_progress", now_.step, ops_); }

void Steps::after_optimizer_step() {
  has_updated_ |= has_gradients_;
  is_round_over_ = has_optimizer_ = true;
  end_step();
}

void Steps::at_exit() {
  end_update_by_hand();
  write_progress();
}

void Steps::start_afresh() {
  ++now_.tick;
  first_ = now_.step;
  backward_passes_ = 0;
  lines_.clear();
  last_line_ = nullptr;
  has_gradients_ = has_new_gradients_ = has_updated_ = is_round_over_ = has_optimizer_ = false;
}

}  // namespace culprit::probes::adapter
