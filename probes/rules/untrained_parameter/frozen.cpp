// An optimizer steps frozen parameters. That is common, and meant, unless nothing else learns or they are
// adapters that a library has loaded for inference.
#include "probes/rules/untrained_parameter/evidence.h"

namespace culprit::probes::untrained_parameter {
namespace {

class Frozen : public Detector {
 public:
  using Detector::Detector;

  void on(const ParametersAssigned& event) {
    if (event.is_new) make_room(optimizers_, event.optimizer);
    if (begins_training(event)) optimizers_[event.optimizer] = {event.site};
    const auto found = optimizers_.find(event.optimizer);
    if (found == optimizers_.end()) return;
    std::ranges::copy(event.parameters, std::back_inserter(found->second.parameters));
    add_adapters(event.parameters, found->second);
  }

  void on(const Backward& /*backward*/) {
    for (auto& [handle, optimizer] : optimizers_) optimizer.has_met_backward = true;
  }

  void on(const GradientsAccumulated& event) {
    std::erase_if(optimizers_, [&](const auto& entry) { return shows_learning(event, entry.second); });
  }

  void on(const OptimizerStep& step) {
    const auto found = step.skipped ? optimizers_.end() : optimizers_.find(step.optimizer);
    if (found == optimizers_.end() || !found->second.has_met_backward) return;
    Optimizer& optimizer = found->second;
    if (++optimizer.steps == 1) optimizer.suspicion = prepare(optimizer, step);
    const std::int64_t due = optimizer.adapters.empty() ? kStepsToBeSure : kLongestStage;
    if (optimizer.suspicion && optimizer.steps < due) return;
    if (optimizer.suspicion) report(*optimizer.suspicion);
    optimizers_.erase(found);
  }

  void on(const End& end) {
    if (end.died || !end.saw_all_code) return;
    for (const auto& [handle, optimizer] : optimizers_) {
      if (optimizer.suspicion && optimizer.steps > 1) report(*optimizer.suspicion);
    }
  }

 private:
  struct Optimizer {
    CallSite made_at;
    std::vector<Handle> parameters;
    std::set<Handle> adapters;  ///< Among those.
    bool has_met_backward = false;
    std::int64_t steps = 0;
    std::optional<Incident> suspicion;
  };

  /// They are the weights that the library made itself.
  void add_adapters(std::span<const Handle> parameters, Optimizer& optimizer) {
    const std::optional<SetUpCall> call = host.set_up(SetUp::Adapters, nullptr, NAN);
    if (!call) return;
    for (const Handle parameter : parameters) {
      const std::optional<ParameterState> state = host.parameter(parameter);
      const std::vector<const Write*> lineage = history.lineage(state ? state->value : kNoWrite);
      if (!lineage.empty() && host.package_of(lineage.back()->site) == call->package)
        optimizer.adapters.insert(parameter);
    }
  }

  static bool shows_learning(const GradientsAccumulated& event, const Optimizer& optimizer) {
    return std::ranges::any_of(event.parameters, [&](Handle each) {
      return optimizer.adapters.empty() || optimizer.adapters.contains(each);
    });
  }

  std::optional<Incident> prepare(const Optimizer& optimizer, const OptimizerStep& step) {
    std::vector<Handle> frozen;
    for (const Handle parameter : optimizer.parameters) {
      if (!optimizer.adapters.empty() && !optimizer.adapters.contains(parameter)) continue;
      const std::optional<ParameterState> state = host.parameter(parameter);
      if (!state || state->needs_gradient) return std::nullopt;
      frozen.push_back(parameter);
    }
    const Evidence evidence{Reason::Frozen, parameter_names(frozen), host.variable_of(step.optimizer)};
    if (evidence.parameters.empty()) return std::nullopt;
    // A fixed feature extractor stays in eval mode.
    const std::optional<ModuleState> owner = host.module(host.owner_of(evidence.parameters.front()));
    if (!optimizer.adapters.empty() && owner && !owner->training) return std::nullopt;
    const Path path{.cause = optimizer.made_at, .symptom = step.site, .topic = Topic::Frozen};
    return incident(path, write_evidence(evidence));
  }

  std::map<Handle, Optimizer> optimizers_;  ///< Until they are judged.
};

}  // namespace

constinit const DetectorType kFrozen = kDetector<Frozen>;

}  // namespace culprit::probes::untrained_parameter
