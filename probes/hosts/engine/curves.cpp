#include "probes/hosts/engine/curves.h"

#include <algorithm>
#include <cmath>

#include "probes/hosts/engine/measure.h"

namespace culprit::probes {

using namespace engine;

CurveRecorder::CurveRecorder(Run& run, Report& report, bool gradient_norms)
    : LossWatcher(run), report_(report), gradient_norms_(gradient_norms) {
  for (const PhaseConfig& phase : run.config().phases) report.curves[phase.name][kLoss.text()];
}

void CurveRecorder::before_tick() {
  LossWatcher::before_tick();
  in_step_ = run_.cursor().stage == Run::Stage::Step;
  roots_.clear();
  gradient_squares_.reset();
}

void CurveRecorder::on_root(const Tensor& root) {
  const Value* loss = run_.interpreter().find(kLoss);
  if (loss != nullptr && loss->is(root)) return;
  const std::optional<Symbol> name = variable_holding(root);
  if (name && std::ranges::count(roots_, *name) == 0) roots_.push_back(*name);
}

void CurveRecorder::on_update(Optimizer& /*optimizer*/, const Tensor& parameter) {
  if (gradient_norms_) gradient_squares_ = gradient_squares_.value_or(0) + sum_of_squares(parameter->grad);
}

void CurveRecorder::after_tick() {
  if (!in_step_) return;
  const std::string& phase = run_.config().phases[run_.context().site.when.phase].name;
  for (const Symbol name : roots_) record(phase, name, *run_.interpreter().find(name));
  if (const Value* loss = assigned_loss()) record(phase, kLoss, *loss);
  if (gradient_squares_) append(report_.gradient_norms[phase], std::sqrt(*gradient_squares_));
}

void CurveRecorder::record(const std::string& phase, Symbol name, const Value& value) {
  if (!value.is_number() && !(value.is_tensor() && value.tensor().numel() == 1)) return;
  latest_loss_ = value.number();
  append(report_.curves[phase][name.text()], *latest_loss_);
}

}  // namespace culprit::probes
