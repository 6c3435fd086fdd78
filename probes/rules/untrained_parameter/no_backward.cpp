// A loop runs its model and steps its optimizer, and never calls backward().
#include "probes/rules/untrained_parameter/evidence.h"

namespace culprit::probes::untrained_parameter {
namespace {

bool has_forward_since(const History& history, WriteId since) {
  return history.first_since(since, [](const Write& write) {
    return write.has(kLayer) && write.has_node() && write.site.pass == Pass::Forward;
  }) != nullptr;
}

class NoBackward : public Detector {
 public:
  using Detector::Detector;

  void on(const ParametersAssigned& event) {
    if (begins_training(event)) optimizer_ = {event.optimizer, history.now()};
    if (optimizer_ && optimizer_->handle == event.optimizer)
      std::ranges::copy(event.parameters, std::back_inserter(optimizer_->parameters));
  }

  void on(const Backward& /*event*/) { optimizer_.reset(); }

  void on(const OptimizerStep& step) {
    if (!optimizer_ || optimizer_->handle != step.optimizer) return;
    Optimizer& optimizer = *optimizer_;
    // Steps with no forward between them only wind a scheduler on.
    if (!has_forward_since(history, std::exchange(optimizer.last_step, history.now()))) return;
    if (learns_otherwise(optimizer)) return optimizer_.reset();
    if (++optimizer.steps == 2) {
      const Evidence evidence{Reason::NoBackward, parameter_names(optimizer.parameters),
                              host.variable_of(step.optimizer)};
      optimizer.suspicion = incident({step.site, step.site}, write_evidence(evidence));
    }
    if (optimizer.steps == kLongestStage) conclude();
  }

  void on(const End& end) {
    if (!end.died && end.saw_all_code) conclude();
  }

 private:
  struct Optimizer {
    Handle handle;
    WriteId last_step;
    std::vector<Handle> parameters;
    std::map<Handle, WriteId> values;  ///< At its first step.
    std::int64_t steps = 0;
    std::optional<Incident> suspicion;
  };

  /// Gradients may be set by hand, and some optimizers need none.
  bool learns_otherwise(Optimizer& optimizer) {
    return std::ranges::any_of(optimizer.parameters, [&](Handle each) {
      const std::optional<ParameterState> state = host.parameter(each);
      return state && (state->gradient ||
                       optimizer.values.try_emplace(each, state->value).first->second != state->value);
    });
  }

  void conclude() {
    if (optimizer_ && optimizer_->suspicion) report(*optimizer_->suspicion);
    optimizer_.reset();
  }

  std::optional<Optimizer> optimizer_;  ///< The latest, until a backward() follows.
};

}  // namespace

constinit const DetectorType kNoBackward = kDetector<NoBackward>;

}  // namespace culprit::probes::untrained_parameter
