// Parameters are stepped with a learning rate of 0, and it stays there.
#include "probes/rules/untrained_parameter/evidence.h"

namespace culprit::probes::untrained_parameter {
namespace {

/// A warm-up starts from 0, and a decay ends there, for fewer steps than this.
constexpr std::int64_t kStepsAtZero = 4;

class ZeroRate : public Detector {
 public:
  using Detector::Detector;

  void on(const ParametersAssigned& event) {
    if (event.is_new) {
      make_room(optimizers_, event.optimizer);
      optimizers_[event.optimizer] = {event.site};
    }
    if (event.rate == 0) optimizers_[event.optimizer].given_zero_at = event.site;
  }

  void on(const ScheduleMade& event) { optimizers_[event.optimizer].scheduled_at = event.site; }

  void on(const OptimizerStep& step) {
    if (step.skipped) return;
    Optimizer& optimizer = optimizers_[step.optimizer];
    ++optimizer.steps;
    const std::int64_t zeros = std::ranges::count(step.rates, 0);
    if (zeros < std::ssize(step.rates) && !std::exchange(optimizer.has_moved, true)) excuse_stages(step);
    // Groups that are thawed one by one begin a new stage.
    if (zeros < std::exchange(optimizer.zeros, zeros) || zeros == 0) {
      optimizer.steps_at_zero = 0;
      optimizer.suspicion.reset();
    }
    if (zeros == 0) return;
    // A suspicion searches the program, so a rate that keeps coming back to 0 must stay there ever longer.
    int& suspicions = suspicions_[optimizer.made_at.line];
    if (++optimizer.steps_at_zero == kStepsAtZero << std::clamp(suspicions - 4, 0, 7) &&
        !optimizer.suspicion) {
      ++suspicions;
      suspect(optimizer, step);
    }
    if (const auto state = optimizer.suspicion ? host.parameter(optimizer.halted) : std::nullopt)
      optimizer.value = state->value;
    if (optimizer.steps_at_zero == kLongestStage && optimizer.suspicion)
      report(*std::exchange(optimizer.suspicion, std::nullopt));
  }

  void on(const End& end) {
    for (const auto& [handle, optimizer] : optimizers_) {
      const bool is_for_good = end.is_whole || (end.saw_all_code && optimizer.given_zero_at);
      if (!end.died && is_for_good && optimizer.suspicion && 2 * optimizer.steps_at_zero > optimizer.steps)
        report(*optimizer.suspicion);
    }
  }

 private:
  struct Optimizer {
    CallSite made_at;
    std::optional<CallSite> given_zero_at, scheduled_at;
    std::int64_t steps = 0, steps_at_zero = 0, zeros = 0;
    bool has_moved = false;
    std::optional<Incident> suspicion;
    Handle halted = nullptr;   ///< The first parameter that the suspicion is about,
    WriteId value = kNoWrite;  ///< and what the last step left in it.
  };

  /// A stage at rate 0, as for settling batch norm's statistics, is meant if another optimizer then takes
  /// over.
  void excuse_stages(const OptimizerStep& step) {
    for (auto& [handle, stage] : optimizers_) {
      if (handle == step.optimizer || !stage.suspicion) continue;
      const auto found = std::ranges::find(step.parameters, stage.halted);
      if (found == step.parameters.end() || step.rates[found - step.parameters.begin()] == 0) continue;
      // A new model may have the handles of a dead one.
      const auto goes_on = [value = stage.value](const Write* write) {
        return write->id == value || write->previous == value;
      };
      const std::optional<ParameterState> state = host.parameter(*found);
      if (state && std::ranges::any_of(history.lineage(state->value), goes_on)) stage.suspicion.reset();
    }
  }

  void suspect(Optimizer& optimizer, const OptimizerStep& step) {
    std::vector<Handle> halted;
    for (std::size_t i = 0; i < step.rates.size(); ++i) {
      if (step.rates[i] == 0 && gradient_of(step.parameters[i])) halted.push_back(step.parameters[i]);
    }
    if (halted.empty()) return;
    optimizer.halted = halted.front();
    const CallSite cause =
        optimizer.given_zero_at.value_or(optimizer.scheduled_at.value_or(optimizer.made_at));
    Evidence evidence{Reason::ZeroRate, parameter_names(halted), host.variable_of(step.optimizer)};
    if (optimizer.given_zero_at) evidence.rate = 0;
    optimizer.suspicion = incident({cause, step.site}, write_evidence(evidence));
  }

  std::map<Handle, Optimizer> optimizers_;
  std::map<Handle, int> suspicions_;  ///< By the line that made the optimizer.
};

}  // namespace

constinit const DetectorType kZeroRate = kDetector<ZeroRate>;

}  // namespace culprit::probes::untrained_parameter
