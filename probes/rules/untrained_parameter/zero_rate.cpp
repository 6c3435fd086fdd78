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
    // Groups that are thawed one by one begin a new stage.
    if (zeros < std::exchange(optimizer.zeros, zeros) || zeros == 0) {
      optimizer.steps_at_zero = 0;
      optimizer.suspicion.reset();
    }
    if (zeros == 0) return;
    if (++optimizer.steps_at_zero == kStepsAtZero) optimizer.suspicion = prepare(optimizer, step);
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
    std::optional<Incident> suspicion;
  };

  std::optional<Incident> prepare(const Optimizer& optimizer, const OptimizerStep& step) {
    std::vector<Handle> halted;
    for (std::size_t i = 0; i < step.rates.size(); ++i) {
      if (step.rates[i] == 0 && gradient_of(step.parameters[i])) halted.push_back(step.parameters[i]);
    }
    if (halted.empty()) return std::nullopt;
    const CallSite cause =
        optimizer.given_zero_at.value_or(optimizer.scheduled_at.value_or(optimizer.made_at));
    Evidence evidence{Reason::ZeroRate, parameter_names(halted), host.variable_of(step.optimizer)};
    if (optimizer.given_zero_at) evidence.rate = 0;
    return incident({cause, step.site}, write_evidence(evidence));
  }

  std::map<Handle, Optimizer> optimizers_;
};

}  // namespace

constinit const DetectorType kZeroRate = kDetector<ZeroRate>;

}  // namespace culprit::probes::untrained_parameter
