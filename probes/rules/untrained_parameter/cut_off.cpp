// An optimizer holds a parameter whose values go into the loss, and its graph does not.
#include <unordered_set>

#include "probes/rules/untrained_parameter/breaks.h"
#include "probes/rules/untrained_parameter/evidence.h"

namespace culprit::probes::untrained_parameter {
namespace {

/// The step of an optimizer at which its parameters that have had no gradient are looked for.
constexpr std::int64_t kStepToLook = 2;

class CutOff : public Detector {
 public:
  using Detector::Detector;

  void on(const WeightsLoaded& /*event*/) { has_loaded_ = true; }

  void on(const ParametersAssigned& event) {
    if (event.is_new) make_room(optimizers_, event.optimizer);
    if (begins_training(event)) optimizers_[event.optimizer].since = history.now();
    const auto found = optimizers_.find(event.optimizer);
    if (found == optimizers_.end() || found->second.steps > 0) return;
    for (const Handle parameter : event.parameters) {
      found->second.parameters.push_back({parameter});
      unreached_.insert(parameter);
    }
  }

  void on(const Backward& backward) {
    if (unreached_.empty()) return;
    constexpr std::size_t kMostRoots = 8;
    if (roots_.size() >= kMostRoots) roots_.erase(roots_.begin());
    for (const TensorInfo& root : backward.roots) roots_.push_back(root.write());
    backward_ = backward.site;
    backward_began_ = history.now();
  }

  void on(const GradientsAccumulated& event) {
    if (unreached_.empty()) return;
    if (!event.parameters.empty()) last_reached_ = history.now();
    for (const Handle parameter : event.parameters) unreached_.erase(parameter);
  }

  void on(const OptimizerStep& step) {
    const auto found =
        unreached_.empty() || step.skipped ? optimizers_.end() : optimizers_.find(step.optimizer);
    if (found == optimizers_.end()) return;
    Optimizer& optimizer = found->second;
    if (++optimizer.steps <= kStepToLook) drop_changed(optimizer);
    if (optimizer.steps < kStepToLook) optimizer.since = history.now();
    if (optimizer.steps == kStepToLook) look(optimizer, step);
    if (optimizer.steps == optimizer.due) conclude(optimizer);
  }

  void on(const End& end) {
    if (end.died || !end.saw_all_code) return;
    for (auto& [handle, optimizer] : optimizers_) conclude(optimizer);
  }

 private:
  struct Parameter {
    Handle handle;
    WriteId value = kNoWrite;
  };
  struct Optimizer {
    std::vector<Parameter> parameters;  ///< That have neither had a gradient nor changed.
    WriteId since = 0;
    std::int64_t steps = 0, due = 0;
    std::optional<Incident> suspicion;
  };

  /// One that is gone stays, as a script's are when it ends.
  void drop_changed(Optimizer& optimizer) {
    for (Parameter& each : optimizer.parameters) {
      const std::optional<ParameterState> state =
          unreached_.contains(each.handle) ? host.parameter(each.handle) : std::nullopt;
      if (state && each.value == kNoWrite) each.value = state->value;
      if (each.value == kNoWrite ||
          (state && (!state->needs_gradient || state->gradient || state->value != each.value)))
        unreached_.erase(each.handle);
    }
    std::erase_if(optimizer.parameters,
                  [&](const Parameter& each) { return !unreached_.contains(each.handle); });
  }

  void keep_only(Optimizer& optimizer, const std::set<WriteId>& values) {
    for (const Parameter& each : optimizer.parameters) {
      if (!values.contains(each.value)) unreached_.erase(each.handle);
    }
    std::erase_if(optimizer.parameters, [&](const Parameter& each) { return !values.contains(each.value); });
  }

  void look(Optimizer& optimizer, const OptimizerStep& step) {
    std::set<WriteId> values;
    for (const Parameter& each : optimizer.parameters) values.insert(each.value);
    const Losses losses{roots_, optimizer.since, backward_began_, last_reached_ <= optimizer.since};
    const std::optional<Break> cut = values.empty() ? std::nullopt : find_break(history, values, losses);
    keep_only(optimizer, cut ? values_behind(*cut, values, optimizer.since) : std::set<WriteId>());
    if (optimizer.parameters.empty()) return;
    // Nobody cuts a graph for a while by rounding or through NumPy, nor so that nothing learns.
    const bool may_be_meant = (cut->cut == Cut::Detach || cut->cut == Cut::NoGrad ||
                               cut->cut == Cut::Sample || cut->cut == Cut::Gradient) &&
                              !losses.reach_no_parameter;
    if (may_be_meant && is_frozen_on_purpose(optimizer, cut->cut)) return keep_only(optimizer, {});

    Path path{cut->site, backward_};
    if (cut->cut == Cut::Checkpoint) {
      path.topic = Topic::Checkpointing;
      if (const std::optional<SetUpCall> call = host.set_up(SetUp::Checkpointing, nullptr, NAN))
        path.cause.line = call->site.line;
    }
    std::vector<Handle> handles;
    std::ranges::transform(optimizer.parameters, std::back_inserter(handles), &Parameter::handle);
    optimizer.suspicion =
        incident(path, write_evidence(Evidence{.reason = Reason::Cut,
                                               .parameters = parameter_names(handles),
                                               .optimizer = host.variable_of(step.optimizer),
                                               .cut = cut->cut}));
    optimizer.due = may_be_meant ? kLongestStage : kStepsToBeSure;
  }

  /// A block under no_grad or a checkpoint has no graph from its first op on, so all that it reads counts.
  std::set<WriteId> values_behind(const Break& cut, const std::set<WriteId>& values, WriteId since) const {
    const std::set<WriteId> ancestors =
        ancestors_of(history, is_block(cut.cut) ? roots_ : std::vector{cut.last_with_graph}, since);
    std::set<WriteId> behind;
    if (values.contains(cut.last_with_graph)) behind.insert(cut.last_with_graph);
    // A layer may run many times in a step, and the break lie behind any of them.
    const auto leads_to_it = [&](const Write& reader) {
      return ancestors.contains(reader.id) || (is_block(cut.cut) && !reader.gradients_enabled);
    };
    for (const auto& [value, reader] : readers_of(history, values, since, leads_to_it)) behind.insert(value);
    return behind;
  }

  /// People freeze a backbone by no_grad and leave it in the optimizer. Nobody freezes random weights that
  /// way.
  bool is_frozen_on_purpose(const Optimizer& optimizer, Cut cut) {
    const WriteId value = optimizer.parameters.front().value;
    const std::map<WriteId, const Write*> readers = readers_of(history, {value}, optimizer.since);
    const std::optional<ModuleState> owner =
        readers.empty() ? std::nullopt : host.module(readers.at(value)->site.module);
    const std::vector<const Write*> lineage = history.lineage(value);
    const bool was_trained =
        std::ranges::any_of(lineage, [](const Write* write) { return write->site.pass == Pass::Update; });
    return (owner && !owner->training) || was_trained || (cut == Cut::NoGrad && has_loaded_);
  }

  void conclude(Optimizer& optimizer) {
    const std::size_t suspects = optimizer.parameters.size();
    if (optimizer.suspicion) drop_changed(optimizer);
    if (optimizer.suspicion && optimizer.parameters.size() == suspects) report(*optimizer.suspicion);
    optimizer.suspicion.reset();
    keep_only(optimizer, {});
  }

  std::map<Handle, Optimizer> optimizers_;
  std::unordered_set<Handle> unreached_;
  std::vector<WriteId> roots_;  ///< Of the last backward passes.
  CallSite backward_;
  WriteId backward_began_ = 0;
  WriteId last_reached_ = kNoWrite;  ///< When a backward pass last gave any parameter a gradient.
  bool has_loaded_ = false;
};

}  // namespace

constinit const DetectorType kCutOff = kDetector<CutOff>;

}  // namespace culprit::probes::untrained_parameter
