#include "probes/run/non_finite_probe.h"

#include "probes/run/faults.h"
#include "probes/run/measure.h"
#include "probes/run/phases.h"

namespace culprit::probes {

using namespace engine;

NonFiniteProbe::NonFiniteProbe(Ledger& ledger, Replayer& replayer, const Masks& masks)
    : HarmFlag(ledger.run, masks), ledger_(ledger), replayer_(replayer) {}

void NonFiniteProbe::check_start() {
  const std::vector<std::string> poisoned = find_poisoned(run_.inventory(), masks_);
  if (poisoned.empty()) return;
  run_.inventory().for_each_state([&](const Tensor& state) {
    if (state->name.text() != poisoned.front()) return;
    const Site writer = ledger_.site(state.buffer().written_at);
    const char* value = has_non_finite(state, false) ? "nan" : "inf";
    ledger_.add({"non-finite",
                 writer,
                 writer,
                 {},
                 {{"origin", writer.pointer.starts_with("/weights/") ? "checkpoint" : "op"},
                  {"harm", state->is_parameter ? "parameter" : "buffer"},
                  {"tensor", poisoned.front()},
                  {"born", value},
                  {"value", value},
                  {"poisoned", poisoned}}});
  });
}

void NonFiniteProbe::before_tick() {
  HarmFlag::before_tick();
  ran_backward_ = updated_ = scaler_skipped_ = false;
}

void NonFiniteProbe::on_backward(std::span<const Tensor> roots, std::span<Node* const> order) {
  HarmFlag::on_backward(roots, order);
  ran_backward_ = true;
}

void NonFiniteProbe::on_update(Optimizer& /*optimizer*/, const Tensor& /*parameter*/) { updated_ = true; }
void NonFiniteProbe::on_step_skipped(Optimizer& /*optimizer*/) { scaler_skipped_ = true; }

bool NonFiniteProbe::judge_tick() {
  const Moment now = run_.context().site.when;
  const bool did_harm = take();
  if (did_harm && !loop_coped()) {
    if (waiting_ && waiting_->tick == first_skipped_->tick) first_skipped_.reset();
    report(waiting_.value_or(now));
    return true;
  }
  if (did_harm) {
    ++skipped_steps_;
    if (!first_skipped_) replayer_.pin_latest();
    first_skipped_ = first_skipped_.value_or(now);
    waiting_ = waiting_.value_or(now);
  }
  if (waiting_ && !has_spoiled_gradients()) waiting_.reset();
  return false;
}

bool NonFiniteProbe::judge_refused_tick() {
  HarmFlag::after_tick();
  if (!take()) return false;
  report(run_.context().site.when);
  return true;
}

/// Whether this was a training step that the loop left out, with nothing spoiled.
bool NonFiniteProbe::loop_coped() const {
  const Config& config = run_.config();
  if (updated_ || !trains(config, config.phases[run_.context().site.when.phase])) return false;
  const bool left_out = scaler_skipped_ || !ran_backward_ || !run_.inventory().optimizers().empty();
  return left_out && find_poisoned(run_.inventory(), masks_).empty();
}

bool NonFiniteProbe::has_spoiled_gradients() const {
  run_.inventory().for_each_state([](const Tensor& state) {
    if (state->grad) scan(state->grad, true);
  });
  return run_.context().backend->take_non_finite_flag() && !scaler_skipped_;
}

void NonFiniteProbe::report(const Moment& when) {
  ledger_.add(explain_non_finite(ledger_, replayer_, masks_, when));
}

void NonFiniteProbe::report_skipped_steps() {
  if (!first_skipped_) return;
  Incident incident = explain_non_finite(ledger_, replayer_, masks_, *first_skipped_);
  incident.evidence["skipped"] = true;
  incident.evidence["skipped_steps"] = skipped_steps_;
  incident.evidence["poisoned"] = Json::array();
  ledger_.add(std::move(incident));
}

}  // namespace culprit::probes
