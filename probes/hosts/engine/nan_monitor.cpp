#include "probes/hosts/engine/nan_monitor.h"

#include "probes/hosts/engine/fault_traces.h"
#include "probes/hosts/engine/measure.h"

namespace culprit::probes {

void NanMonitor::check_start() {
  const std::vector<std::string> poisoned = find_poisoned(run_.inventory(), masks_);
  std::optional<NanTrace> trace;
  run_.inventory().for_each_state([&](const engine::Tensor& state) {
    if (poisoned.empty() || state->name.text() != poisoned.front()) return;
    const engine::ConfigSite& writer = state.buffer().written_at;
    trace = {.origin = is_loaded(writer) ? NanTrace::Origin::Checkpoint : NanTrace::Origin::Op,
             .sink = state->is_parameter ? NanTrace::Sink::Parameter : NanTrace::Sink::Buffer,
             .cause = host_.sites(writer),
             .symptom = host_.sites(writer),
             .tensor = poisoned.front()};
    trace->born = trace->value = has_non_finite(state, false) ? NAN : HUGE_VAL;
  });
  if (trace)
    host_.debugger.emit(NonFinite{.use = NonFinite::Use::Stored, .trace = [trace] { return *trace; }});
}

void NanMonitor::on_step_skipped(engine::Optimizer& /*optimizer*/, double loss_scale) {
  overflow_scale_ = loss_scale;
}

void NanMonitor::check_tick() {
  const engine::Moment now = run_.context().site.when;
  const std::optional<double> overflow_scale = std::exchange(overflow_scale_, std::nullopt);
  if (take()) {
    if (!loop_left_it_out()) {
      host_.debugger.emit(non_finite_in(host_, std::exchange(waiting_, std::nullopt).value_or(now)));
      return;
    }
    waiting_ = waiting_.value_or(now);
    host_.debugger.emit(non_finite_in(host_, now, NonFinite::Use::Inspected));
  } else if (overflow_scale) {
    NonFinite overflow = non_finite_in(host_, now, NonFinite::Use::Overflowed);
    overflow.loss_scale = *overflow_scale;
    host_.debugger.emit(overflow);
  } else if (tick_.updated || (tick_.ran_backward && run_.inventory().optimizers().empty())) {
    host_.debugger.emit(WeightsUpdated{});
  }
  if (waiting_ && !has_spoiled_gradients()) waiting_.reset();
}

bool NanMonitor::check_refused_tick() {
  after_tick();
  if (!take()) return false;
  host_.debugger.emit(non_finite_in(host_, run_.context().site.when));
  return true;
}

/// Whether this was a training step that the loop's own code left out, with nothing spoiled.
bool NanMonitor::loop_left_it_out() const {
  if (tick_.updated || tick_.scaled_loss || host_.here().has(kEvaluating)) return false;
  const bool updates_by_hand = tick_.ran_backward && run_.inventory().optimizers().empty();
  return !updates_by_hand && find_poisoned(run_.inventory(), masks_).empty();
}

bool NanMonitor::has_spoiled_gradients() const {
  run_.inventory().for_each_state([](const engine::Tensor& state) {
    if (state->grad) scan(state->grad, true);
  });
  return run_.context().backend->take_non_finite_flag();
}

}  // namespace culprit::probes
