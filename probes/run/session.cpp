#include "probes/run/session.h"

#include "base/input_error.h"
#include "probes/run/faults.h"
#include "probes/run/label_scan.h"

namespace culprit::probes {

using namespace engine;

Session::Session(const Config& config, kernels::Backend& backend, const DiagnosisOptions& options,
                 Report& report)
    : options_(options),
      report_(report),
      run_(config, backend, {options.shapes_only, options.epochs, options.seed}),
      ledger_(run_, options.probes) {
  backend.take_non_finite_flag();  // An earlier run on this backend may have left it up.
  replayer_.emplace(run_);
  attach_probes();
}

void Session::attach_probes() {
  const auto add_if = [&](std::string_view rule, std::string_view other, auto make) {
    if (ledger_.wants(rule) || ledger_.wants(other)) probes_.push_back(make(ledger_));
  };
  // Before the graph's probe: cuDNN refuses as soon as backward reaches the RNN, whatever lies behind it.
  add_if("eval-rnn-backward", "", make_rnn_probe);
  add_if("inplace-conflict", "graph-reuse", make_graph_probe);
  add_if("no-grad-path", "", make_cut_probe);
  add_if("missing-zero-grad", "untrained-parameter", make_training_probe);
  add_if("broadcast-loss", "double-softmax", make_loss_probe);
  add_if("eval-in-train-mode", "", make_mode_probe);
  if (options_.shapes_only) {
    if (ledger_.wants("device-assert")) probes_.push_back(std::make_unique<LabelScan>(run_));
  } else {
    if (ledger_.wants("non-finite")) {
      masks_ = find_masks(run_.inventory());
      auto probe = std::make_unique<NonFiniteProbe>(ledger_, *replayer_, masks_);
      non_finite_ = probe.get();
      probes_.push_back(std::move(probe));
    }
    auto recorder = std::make_unique<CurveRecorder>(run_, report_, options_.gradient_norms);
    curves_ = recorder.get();
    probes_.push_back(std::move(recorder));
  }
  std::vector<Observer*>& observers = run_.context().observers;
  observers.push_back(this);
  for (const auto& probe : probes_) observers.push_back(probe.get());
}

void Session::run_to_end() {
  try {
    run_ticks();
  } catch (...) {
    report_.findings = ledger_.take();
    throw;
  }
  report_.findings = ledger_.take();
}

void Session::run_ticks() {
  if (non_finite_ != nullptr) non_finite_->check_start();
  const auto is_interrupted = [&] { return options_.interrupt != nullptr && *options_.interrupt; };
  const auto is_at_limit = [&] { return options_.steps && report_.steps_completed >= *options_.steps; };
  while (!ledger_.has_error() && !run_.finished() && !is_at_limit()) {
    if (is_interrupted()) {
      report_.status = Status::Interrupted;
      return;
    }
    if (!run_tick()) break;
  }
  if (ledger_.has_error()) return;
  for (const Location* code : run_.unreached())
    report_.undecided.push_back({"never reached this code", site_in(run_.config(), *code)});
  for (const auto& probe : probes_) probe->at_end(run_.finished() && !options_.shapes_only);
  if (non_finite_ != nullptr) non_finite_->report_skipped_steps();
}

bool Session::run_tick() {
  if (non_finite_ != nullptr || ledger_.wants("device-assert")) replayer_->checkpoint_if_due();
  const Run::Cursor cursor = run_.cursor();
  for (const auto& probe : probes_) probe->before_tick();
  try {
    run_.advance();
  } catch (const Stop&) {
    return false;
  } catch (const ModelError& error) {
    abandon_launch();
    explain(error);
    return false;
  }
  report_.steps_completed = run_.cursor().steps_completed;
  for (const auto& probe : probes_) probe->after_tick();
  if (cursor.stage == Run::Stage::Step) show_progress(cursor.moment);
  return non_finite_ == nullptr || !non_finite_->judge_tick();
}

void Session::explain(const ModelError& error) {
  std::optional<Incident> incident;
  if (const auto* assertion = dynamic_cast<const RangeError*>(&error)) {
    incident = explain_assert(ledger_, *replayer_, masks_, *assertion);
  } else if (const auto* write = dynamic_cast<const LeafWriteError*>(&error)) {
    incident = explain_leaf_write(ledger_, *write);
  } else if (non_finite_ != nullptr && non_finite_->judge_refused_tick()) {
    return;  // As with `assert loss.isfinite()`, the refusal only follows from the harm.
  } else {
    incident = explain_refusal(ledger_, *replayer_, dynamic_cast<const OpError&>(error));
  }
  if (!ledger_.wants(incident->rule)) {
    throw InputError(fmt::format("the run cannot go on: {}", error.what()),
                     "leave --probes out, to have the cause named", *error.site.where);
  }
  ledger_.add(std::move(*incident));
}

void Session::show_progress(const Moment& moment) const {
  if (!options_.on_step) return;
  options_.on_step({run_.config().phases[moment.phase].name, moment.epoch, run_.epochs(), moment.step,
                    run_.steps_in(moment.phase), curves_ ? curves_->latest_loss() : std::nullopt});
}

void Session::on_print(std::string_view line) {
  if (options_.on_print && !options_.shapes_only) options_.on_print(line);
}

void Session::on_guess(std::string_view question) {
  if (!undecided_.insert(run_.context().site.where).second) return;
  report_.undecided.push_back({std::string(question), ledger_.here()});
}

void Session::on_range_check(const Tensor& values, const Range& /*range*/) {
  if (!values.buffer().known) on_guess("checks the range of values that depend on floats");
}

}  // namespace culprit::probes
