#include "probes/core/epochs.h"
#include "probes/rules/schedule_mismatch/evidence.h"

namespace culprit::probes::schedule_mismatch {
namespace {

/// A schedule that is to start late does so within that many epochs.
constexpr std::int64_t kLongestDelay = 32;
/// Fewer updates than this may be a trial that never came to the end of an epoch.
constexpr std::int64_t kFewestUpdates = 10;
/// Under this share of its peak a rate teaches next to nothing, and no decay is meant to end under the next.
constexpr double kDeadRate = 0.009, kFinalRate = 1e-3;

/// An optimizer that was there from the start may only be taking its turn, for fewer of a scheduler's steps.
constexpr std::int64_t kLongestTurn = 8;
/// One schedule that is given up may have been a trial.
constexpr std::int64_t kFewestRestarts = 2;

constexpr End kEndOfOneTraining{.ran_out_of_data = false};

struct Schedule {
  ScheduleMade made;
  std::string argument;
  std::optional<double> length;

  std::optional<CallSite> stepped_at;
  std::int64_t steps = 0, updates = 0;  ///< Its own, and its optimizer's.
  std::int64_t updates_before = 0;      ///< Those before its first step.
  std::int64_t first_epoch = 0, optimizers_before = 0;
  double position = 0, rate = NAN, peak = 0;
  std::int64_t dead_since = 0;        ///< The step of its own since which the rate is dead, or 0.
  bool has_lowered = false;           ///< One of its own steps has lowered the rate,
  bool has_rebounded = false;         ///< or has raised it again after its length.
  std::int64_t idle_steps = 0;        ///< In a row, with no update between them,
  double rate_before_idle = 0;        ///< and the rate before those.
  std::optional<bool> fits_its_loop;  ///< Asked once, when it would seem to have hardly begun.
  bool is_given_epochs = false;
  std::int64_t steps_back = 0;
  std::int64_t restarts = 0;  ///< How many like it were cut short before it, in a row.

  bool counts_batches() const { return steps > 2 && 10 * steps >= 9 * (updates - updates_before); }
  bool ends_in_error() const { return argument == "total_steps"; }
  bool is_flat() const { return setting("gamma") == 1 || setting("factor") == 1; }
  double setting(const std::string& name) const {
    const auto found = made.settings.find(name);
    return found != made.settings.end() ? found->second : NAN;
  }
  bool is_rising() const { return rate >= peak && rate > made.rate; }
};

void read_length(Schedule& schedule) {
  const std::map<std::string, double>& settings = schedule.made.settings;
  for (const char* argument : {"T_max", "total_steps", "num_training_steps", "total_iters", "milestones"}) {
    const auto found = settings.find(argument);
    if (found == settings.end() || found->second < 1) continue;
    schedule.argument = argument;
    schedule.length = found->second;
    return;
  }
  if (settings.contains("epochs") && settings.contains("steps_per_epoch")) {
    schedule.argument = "total_steps";
    schedule.length = settings.at("epochs") * settings.at("steps_per_epoch");
  }
}

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const PassBegan& event) { epochs_.on(event); }
  void on(const BatchLoaded& event) { epochs_.on(event); }
  void on(const Backward& event) { epochs_.on(event); }

  void on(const ParametersAssigned& event) {
    if (!event.is_new) return;
    // Its handle may be that of a dead one, whose run is over. If one line makes both, the new one will tell.
    const bool is_other = optimizers_[event.optimizer].made_at.line != event.site.line;
    std::erase_if(schedules_, [&](const auto& each) {
      if (each.second.made.optimizer == event.optimizer && is_other) conclude(each.second, kEndOfOneTraining);
      return each.second.made.optimizer == event.optimizer;
    });
    optimizers_[event.optimizer] = {
        event.site, {event.parameters.begin(), event.parameters.end()}, ++optimizers_made_};
  }

  void on(const ScheduleMade& event) {
    const std::int64_t restarts = retire_predecessor(event);
    const auto dead = schedules_.find(event.scheduler);
    if (dead != schedules_.end() && dead->second.made.optimizer != event.optimizer &&
        dead->second.made.site.line != event.site.line)
      conclude(dead->second, kEndOfOneTraining);
    Schedule& schedule = schedules_[event.scheduler] = {event};
    read_length(schedule);
    schedule.restarts = restarts;
    schedule.rate = schedule.peak = event.rate;
    schedule.first_epoch = epochs_.begun();
    schedule.optimizers_before = optimizers_made_;
    optimizers_[event.optimizer].last_scheduler = event.scheduler;
    optimizers_[event.optimizer].scheduled_rate = event.rate;
  }

  void on(const OptimizerStep& step) {
    if (schedules_.empty()) return;
    Optimizer& optimizer = optimizers_[step.optimizer];
    const double rate = step.rates.empty() ? optimizer.rate : std::ranges::max(step.rates);
    optimizer.has_changed_rate |= !std::isnan(optimizer.rate) && rate != optimizer.rate;
    optimizer.rate = rate;
    optimizer.stepped_at = step.site;
    last_stepped_ = step.optimizer;
    for (auto& [handle, schedule] : schedules_) {
      if (schedule.made.optimizer != step.optimizer) continue;
      ++schedule.updates;
      schedule.idle_steps = 0;
      const std::int64_t epochs = epochs_.begun() - schedule.first_epoch - 1;
      const bool cannot_wait =
          schedule.rate == 0 || is_made_for_batches(schedule.made.type, schedule.argument);
      if (epochs >= (cannot_wait ? 2 : kLongestDelay)) check_never_stepped(schedule);
    }
  }

  void on(const ScheduleStepped& event) {
    const auto found = schedules_.find(event.scheduler);
    if (found == schedules_.end() || event.site.has(kConstructing)) return;
    Schedule& schedule = found->second;
    if (schedule.steps > 0 && event.position == schedule.position && event.rate == schedule.rate) return;
    if (schedule.idle_steps++ == 0) schedule.rate_before_idle = schedule.rate;
    if (schedule.steps++ == 0) schedule.updates_before = std::max<std::int64_t>(schedule.updates - 1, 0);
    const double before = std::exchange(optimizers_[schedule.made.optimizer].scheduled_rate, event.rate);
    schedule.has_lowered |= event.rate < before;
    schedule.has_rebounded |= event.position > schedule.length.value_or(HUGE_VAL) && event.rate > before;
    // An epoch that is given may have a fraction, and goes back only to start again.
    const bool has_fraction = event.position != std::floor(event.position);
    schedule.is_given_epochs |= has_fraction;
    if (has_fraction && event.position < schedule.position) ++schedule.steps_back;
    schedule.stepped_at = event.site;
    schedule.position = event.position;
    schedule.rate = event.rate;
    schedule.peak = std::max(schedule.peak, event.rate);
    if (!(event.rate < kDeadRate * schedule.peak)) {
      schedule.dead_since = 0;
    } else if (schedule.dead_since == 0) {
      schedule.dead_since = schedule.steps;
    }
    optimizers_[schedule.made.optimizer].is_driven = true;
    stepped_lines_.insert(schedule.made.site.line);
    if (!schedule.fits_its_loop && has_hardly_begun(schedule)) schedule.fits_its_loop = fits_loop(schedule);
    if (schedule.steps_back > 1 && 3 * schedule.steps_back > schedule.steps)
      blame(schedule, Reason::GivenMetric);
    check_optimizer(schedule);
    if (is_spent(schedule, false)) blame(schedule, Reason::SteppedTooOften);
  }

  /// A notebook may have made it in an earlier cell, and then nothing is known of it.
  void on(const ScheduleOverrun& event) {
    const auto found = std::ranges::find_if(schedules_, [](const auto& each) {
      return each.second.ends_in_error() && each.second.position >= each.second.length;
    });
    const bool is_known = found != schedules_.end();
    const Path path{is_known ? found->second.made.site : event.site, event.site};
    if (first_time(path.cause, 1))
      report(path, is_known ? describe(found->second, Reason::Overrun) : Evidence{Reason::Overrun});
  }

  void on(const End& end) {
    if (end.died) return;
    for (const auto& [handle, schedule] : schedules_) conclude(schedule, end);
  }

 private:
  struct Optimizer {
    CallSite made_at;
    std::vector<Handle> parameters;
    std::int64_t number = 0;
    CallSite stepped_at;
    Handle last_scheduler = nullptr;
    double rate = NAN;
    double scheduled_rate = NAN;  ///< As the last of its schedulers left it. Several may take turns.
    bool has_changed_rate = false, is_driven = false, is_blamed = false;
  };

  void conclude(const Schedule& schedule, const End& end) {
    const bool has_left_an_epoch = epochs_.begun() > schedule.first_epoch + 1;
    const bool has_finished =
        (end.ran_out_of_data || epochs_.begun() == 0) && schedule.updates >= kFewestUpdates;
    if (end.saw_all_steps && (has_left_an_epoch || has_finished)) check_never_stepped(schedule);
    if (!end.is_whole) return end.saw_all_code ? foresee_overrun(schedule) : void();
    // One that is made after the last update has had no chance.
    const bool is_remade = schedule.updates == 0
                               ? schedule.restarts > kFewestRestarts
                               : schedule.restarts >= kFewestRestarts && is_cut_short(schedule);
    if (is_remade && optimizers_[schedule.made.optimizer].last_scheduler == schedule.made.scheduler)
      blame(schedule, Reason::Remade);
    if (is_spent(schedule, true)) blame(schedule, Reason::SteppedTooOften);
    if (has_hardly_begun(schedule) && schedule.fits_its_loop != true)
      blame(schedule, Reason::SteppedTooSeldom);
  }

  /// For a host that has left steps out. A schedule that is made during the run, or shares its optimizer, may
  /// last for only a part of it.
  void foresee_overrun(const Schedule& schedule) {
    const auto is_rival = [&](const auto& each) {
      return each.second.made.optimizer == schedule.made.optimizer;
    };
    if (!schedule.ends_in_error() || !schedule.stepped_at || schedule.made.site.tick >= 0 ||
        std::ranges::count_if(schedules_, is_rival) > 1 ||
        schedule.position != static_cast<double>(schedule.steps))
      return;
    const std::optional<std::int64_t> steps = host.planned_calls(*schedule.stepped_at);
    if (steps <= schedule.length) return;
    Evidence evidence = describe(schedule, Reason::Overrun);
    evidence.position = *steps;
    evidence.rate = evidence.peak_rate = std::nullopt;
    evidence.updates.reset();
    report({schedule.made.site, *schedule.stepped_at}, evidence);
  }

  /// One of several schedulers may be for a later stage, a loop may set the rate itself, and one of many
  /// trials may be cut short.
  void check_never_stepped(const Schedule& schedule) {
    const Optimizer& optimizer = optimizers_[schedule.made.optimizer];
    if (!optimizer.is_driven && !optimizer.has_changed_rate &&
        !stepped_lines_.contains(schedule.made.site.line) &&
        optimizer.last_scheduler == schedule.made.scheduler && schedule.updates > 0) {
      blame(schedule, Reason::NeverStepped);
    }
  }

  /// Whether it has lasted for one step or one epoch, which is too short for what it is to do.
  bool is_cut_short(const Schedule& schedule) {
    const bool is_brief =
        schedule.steps == 1 || (schedule.steps > 1 && epochs_.begun() == schedule.first_epoch + 1);
    // One that is told where to resume is further than its own steps.
    if (!is_brief || schedule.updates == 0 || schedule.position > static_cast<double>(schedule.steps) ||
        schedule.is_flat())
      return false;
    if (schedule.length && 3 * schedule.position <= *schedule.length) return true;
    // Of many steps that leave the rate as it is, only a setting tells that more would not.
    const bool is_to_change = schedule.steps == 1 || schedule.position < schedule.setting("step_size");
    return is_to_change && !optimizers_[schedule.made.optimizer].has_changed_rate;
  }

  /// Forgets a schedule that its line replaces too soon with its like, and counts how often that has
  /// happened.
  std::int64_t retire_predecessor(const ScheduleMade& next) {
    const auto found = schedules_.find(optimizers_[next.optimizer].last_scheduler);
    if (found == schedules_.end()) return 0;
    const Schedule& last = found->second;
    const bool is_alike = last.made.optimizer == next.optimizer && last.made.site.line == next.site.line &&
                          last.made.settings == next.settings;
    if (!is_alike || !is_cut_short(last)) return 0;
    if (last.restarts >= kLongestDelay) blame(last, Reason::Remade);
    return schedules_.extract(found).mapped().restarts + 1;
  }

  /// An optimizer that wraps the schedule's own shares its groups, and so its rate changes too.
  void check_optimizer(const Schedule& schedule) {
    if (schedule.idle_steps < 2 || schedule.rate == schedule.rate_before_idle || last_stepped_ == nullptr)
      return;
    const Optimizer &own = optimizers_[schedule.made.optimizer], &other = optimizers_[last_stepped_];
    if (own.is_blamed || other.last_scheduler != nullptr || other.has_changed_rate ||
        other.rate == schedule.rate)
      return;
    const auto is_shared = [&](Handle each) { return std::ranges::count(own.parameters, each) > 0; };
    const auto is_alive = [&](Handle each) { return host.parameter(each).has_value(); };
    const bool replaces = other.made_at.line == own.made_at.line ||
                          std::ranges::any_of(other.parameters, is_shared) ||
                          std::ranges::none_of(own.parameters, is_alive);
    const bool is_newer = other.number > schedule.optimizers_before;
    if (replaces && schedule.idle_steps > (is_newer ? 2 : kLongestTurn))
      blame(schedule, Reason::OtherOptimizer);
  }

  /// Whether a schedule that is stepped for each batch was over long before the training.
  bool is_spent(const Schedule& schedule, bool is_end) const {
    if (!schedule.counts_batches() || !schedule.has_lowered || schedule.is_given_epochs) return false;
    const double steps = static_cast<double>(schedule.steps), batches = epochs_.batches().value_or(0);
    // Without a loader, a step may be an epoch, in which a plateau's rate is meant to die away.
    const bool follows_metric = schedule.made.settings.contains("patience");
    if (schedule.dead_since > 0 && (!follows_metric || epochs_.begun() > 0)) {
      const bool is_final = schedule.rate <= (is_end ? 1 : 0.1) * kFinalRate * schedule.peak;
      if (is_final && steps >= std::max<double>((is_end ? 2 : 4) * schedule.dead_since, 3 * kFewestUpdates))
        return true;
    }
    if (!schedule.length || schedule.ends_in_error()) return false;
    const double length = *schedule.length;
    const bool has_decayed = 5 * schedule.rate <= schedule.peak;
    if (const std::optional<std::int64_t> planned = epochs_.planned()) {
      const bool is_in_epochs = batches > 2 && length <= *planned && 2 * length >= *planned;
      if (is_in_epochs && schedule.rate < schedule.made.rate) return true;
    }
    if (schedule.has_rebounded) {
      // A cosine whose waves fit the epochs may be meant to repeat.
      const bool fits_epochs = batches > 0 && (std::fmod(length, batches) == 0 || 2 * length == batches);
      const bool is_count_of_epochs = is_end && length == epochs_.begun() - schedule.first_epoch;
      const bool can_tell = is_end || batches > 0 || epochs_.begun() == 0;
      return can_tell && (!fits_epochs || is_count_of_epochs) &&
             schedule.position >= (is_end ? 2 : 3) * length;
    }
    if (!is_end || !has_decayed) return false;
    return epochs_.begun() > 0 ? length <= epochs_.begun() - schedule.first_epoch && steps >= 4 * length
                               : schedule.made.type != "LinearLR" && steps >= 8 * length;
  }

  /// Whether a schedule that is stepped for each epoch has the length of the run, or of a warm-up, in
  /// batches.
  static bool has_hardly_begun(const Schedule& schedule) {
    if (!schedule.length || schedule.position < 1 || 3 * schedule.position > schedule.updates) return false;
    const double length = *schedule.length, updates = static_cast<double>(schedule.updates);
    const bool is_whole_run = std::abs(length - updates) <= std::max(0.02 * length, 1.0);
    return is_whole_run || (schedule.is_rising() && schedule.position > 2 &&
                            length >= 3 * schedule.position && length <= updates);
  }

  /// Whether it is stepped in each round of a loop that is as long as it is, and may yet be left early.
  bool fits_loop(const Schedule& schedule) {
    const auto rounds = host.rounds_of_loop();
    return rounds && rounds->first <= schedule.position + 1 && 3.0 * rounds->second > schedule.length;
  }

  void blame(const Schedule& schedule, Reason reason) {
    Optimizer& own = optimizers_[schedule.made.optimizer];
    if (std::exchange(own.is_blamed, true)) return;
    Path path{schedule.made.site, schedule.stepped_at.value_or(own.stepped_at)};
    if (reason == Reason::GivenMetric) path.cause = path.symptom;
    if (reason == Reason::OtherOptimizer) {
      const Optimizer& other = optimizers_[last_stepped_];
      path = {other.made_at, other.stepped_at};
      path.chain.push_back({schedule.made.site, "the scheduler is made here, for the other optimizer"});
    }
    if (first_time(path.cause)) report(path, describe(schedule, reason));
  }

  Evidence describe(const Schedule& schedule, Reason reason) {
    const double start = schedule.position - static_cast<double>(schedule.steps);
    return {reason,
            host.variable_of(schedule.made.scheduler),
            schedule.made.type,
            schedule.argument,
            schedule.length,
            schedule.position,
            schedule.rate,
            schedule.peak,
            schedule.updates,
            epochs_.batches(),
            start > 0 ? std::optional(start) : std::nullopt};
  }

  Epochs epochs_;
  std::map<Handle, Schedule> schedules_;
  std::map<Handle, Optimizer> optimizers_;
  std::set<Handle> stepped_lines_;  ///< That have made a scheduler which was stepped.
  Handle last_stepped_ = nullptr;
  std::int64_t optimizers_made_ = 0;
};

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("schedule-mismatch");

}  // namespace culprit::probes::schedule_mismatch
