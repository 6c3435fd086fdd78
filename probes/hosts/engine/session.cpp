#include "probes/hosts/engine/session.h"

#include "base/input_error.h"
#include "base/interrupt.h"
#include "engine/run/excerpt.h"
#include "probes/hosts/engine/config_code.h"
#include "probes/hosts/engine/label_scan.h"

namespace culprit::probes {

using engine::Run;

Session::Session(const engine::Config& config, kernels::Backend& backend, const DiagnosisOptions& options,
                 Report& report, OnFindings on_findings)
    : options_(options),
      report_(report),
      on_findings_(std::move(on_findings)),
      run_(config, backend, {options.shapes_only, options.epochs, options.seed}),
      host_(run_, options) {
  backend.take_non_finite_flag();  // An earlier run on this backend may have left it up.
  observers_.push_back(&host_);
  if (host_.debugger.hears<NonFinite>()) {
    host_.masks = find_masks(run_.inventory());
    observers_.push_back(&nan_monitor_.emplace(host_));
  }
  if (options.verify_fixes || options.is_trial) {
    host_.debugger.follow_learning([&report](const std::vector<std::string>& names) {
      report.learning.insert(names.begin(), names.end());
    });
  }
  if (!options.shapes_only) {
    observers_.push_back(&curves_.emplace(run_, report_, options.gradient_norms));
  } else if (host_.debugger.hears<OutOfBounds>()) {
    observers_.push_back((label_scan_ = std::make_unique<LabelScan>(run_)).get());
  }
  attach_observers();
}

void Session::attach_observers() {
  run_.context().observers.assign(observers_.begin(), observers_.end());
  run_.context().observers.push_back(this);
}

void Session::run_to_end() {
  try {
    run_ticks();
  } catch (...) {
    collect_findings();
    throw;
  }
  collect_findings();
}

bool Session::is_at_limit() const {
  if (options_.steps && report_.steps_completed >= *options_.steps) return true;
  const bool starts_epoch = run_.cursor().stage == Run::Stage::Before && run_.cursor().moment.phase == 0;
  return starts_epoch && options_.has_run_enough && options_.has_run_enough(report_);
}

void Session::run_ticks() {
  if (nan_monitor_) nan_monitor_->check_start();
  while (!host_.ledger.has_new_error() && !run_.finished() && !is_at_limit()) {
    if (is_interrupted()) {
      report_.status = Status::Interrupted;
      return;
    }
    const Run::Cursor start = run_.cursor();
    if (run_tick() && !host_.replayer.has_rewound()) continue;
    collect_findings();
    host_.debugger.emit(StepAbandoned{});
    host_.ledger.conclude_waiting();
    if (!host_.ledger.has_new_error()) go_on_after(start);
  }
  const bool is_resumed = run_.excerpt() != nullptr && !run_.excerpt()->is_from_start();
  const bool is_whole = run_.finished() && !options_.shapes_only && !is_resumed;
  const bool saw_all_code = is_whole || (options_.shapes_only && run_.finished() && run_.unreached().empty());
  host_.debugger.emit(End{.died = host_.ledger.has_new_error(),
                          .saw_all_steps = saw_all_code || !calls_method(run_.config(), "step"),
                          .is_whole = is_whole,
                          .saw_all_code = saw_all_code});
  host_.ledger.conclude_waiting();
  if (host_.ledger.has_new_error()) return;
  for (const Location* code : run_.unreached()) {
    report_.undecided.push_back({"never reached this code", site_in(run_.config(), *code)});
  }
  for (const auto& [where, ticks] : cut_short_) {
    report_.undecided.push_back(
        {fmt::format("a known error ended {} step{} here, so what follows in them was not checked", ticks,
                     ticks == 1 ? "" : "s"),
         site_in(run_.config(), *where)});
  }
}

bool Session::run_tick() {
  if (nan_monitor_ || host_.debugger.hears<OutOfBounds>()) host_.replayer.checkpoint_if_due();
  const Run::Cursor cursor = run_.cursor();
  last_cut_ = &run_.config().phases[cursor.moment.phase].where;
  for (TickObserver* observer : observers_) observer->before_tick();
  try {
    run_.advance();
  } catch (const Stop& stop) {
    last_cut_ = stop.where;
    return false;
  } catch (const InputError&) {
    if (!host_.ledger.has_new_error()) throw;
    engine::abandon_launch();  // The memory has run out, and a rule has said why.
    return false;
  } catch (const engine::ModelError& error) {
    engine::abandon_launch();
    last_cut_ = error.site.where;
    // As with `assert loss.isfinite()`, a refusal may only follow from the harm that a NaN has done.
    const bool is_refusal = dynamic_cast<const engine::OpError*>(&error) != nullptr;
    if ((is_refusal && nan_monitor_ && nan_monitor_->check_refused_tick()) || host_.explain(error))
      return false;
    throw InputError(fmt::format("the run cannot go on: {}", error.what()),
                     "leave --probes out, to have the cause named", *error.site.where);
  }
  report_.steps_completed = run_.cursor().steps_completed;
  for (TickObserver* observer : observers_) observer->after_tick();
  if (cursor.stage == Run::Stage::Step) show_progress(cursor.moment);
  if (nan_monitor_) nan_monitor_->check_tick();
  return true;
}

/// A replay has overwritten the state, and a NaN may have spoiled it, so the whole tick is undone. Only the
/// loop's counters keep their new values, or it would meet the same fault for ever.
void Session::take_back(std::int64_t tick) {
  host_.replayer.rewind_to(tick);
  host_.replayer.run_tick(nullptr);
  auto counters = run_.interpreter().globals();
  std::erase_if(counters, [](const auto& named) {
    return !named.second.is_number() || !std::isfinite(named.second.number());
  });
  host_.replayer.rewind_to(tick);
  for (const auto& [name, value] : counters) run_.interpreter().set(name, value);
  run_.inventory().for_each_state([](const engine::Tensor& state) { engine::clear_gradient(state, true); });
}

void Session::go_on_after(const Run::Cursor& start) {
  if (host_.replayer.has_rewound()) take_back(start.moment.tick);
  run_.skip_tick();
  run_.context().backend->take_non_finite_flag();
  host_.replayer.restart();
  attach_observers();
  ++cut_short_[last_cut_];
  report_.steps_completed = run_.cursor().steps_completed;
}

void Session::collect_findings() {
  std::vector<Finding> findings = host_.ledger.take();
  if (findings.empty()) return;
  std::ranges::stable_sort(findings, std::greater(), &Finding::severity);
  on_findings_(run_, findings);
  std::ranges::move(findings, std::back_inserter(report_.findings));
  drop_explained(report_.findings);
  std::ranges::stable_sort(report_.findings, std::greater(), &Finding::severity);
}

void Session::show_progress(const engine::Moment& moment) const {
  if (!options_.on_step) return;
  options_.on_step({run_.config().phases[moment.phase].name, moment.epoch, run_.epochs(), moment.step,
                    run_.steps_in(moment.phase), curves_ ? curves_->latest_loss() : std::nullopt});
}

void Session::on_print(std::string_view line) {
  if (options_.on_print && !options_.shapes_only) options_.on_print(line);
}

void Session::on_guess(std::string_view question) {
  if (!undecided_.insert(run_.context().site.where).second) return;
  report_.undecided.push_back({std::string(question), host_.sites.describe(host_.here())});
}

void Session::on_range_check(const engine::Tensor& values, const engine::Range& /*range*/) {
  if (!values.buffer().known) on_guess("checks the range of values that depend on floats");
}

}  // namespace culprit::probes
