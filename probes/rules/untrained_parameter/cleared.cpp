// All of an optimizer's gradients are cleared between backward() and its step.
#include <unordered_set>

#include "probes/rules/untrained_parameter/evidence.h"

namespace culprit::probes::untrained_parameter {
namespace {

/// A loop may drop some gradients on purpose, such as those that another loss left. It soon applies others.
constexpr int kEmptySteps = 8, kEmptyStepsAtEnd = 2;
/// An optimizer that has not stepped after that many backward passes is not waited for.
constexpr int kMostBackwards = 512;

class Cleared : public Detector {
 public:
  using Detector::Detector;

  void on(const ParametersAssigned& event) {
    if (event.is_new) make_room(optimizers_, event.optimizer);
    if (begins_training(event)) optimizers_.try_emplace(event.optimizer);
    if (const auto found = optimizers_.find(event.optimizer); found != optimizers_.end())
      found->second.parameters.insert(event.parameters.begin(), event.parameters.end());
  }

  void on(const Backward& backward) { loss_ = backward.roots.empty() ? kNoWrite : backward.roots[0].write(); }

  void on(const GradientsAccumulated& event) {
    std::erase_if(optimizers_, [](const auto& entry) { return entry.second.backwards == kMostBackwards; });
    for (auto& [handle, optimizer] : optimizers_) {
      ++optimizer.backwards;
      std::vector<Handle> reached;
      std::ranges::copy_if(event.parameters, std::back_inserter(reached),
                           [&, &held = optimizer.parameters](Handle each) { return held.contains(each); });
      const std::optional<ParameterState> state =
          reached.empty() ? std::nullopt : host.parameter(reached.front());
      if (state)
        optimizer.round = {std::move(reached), state->value, history.now(), event.site,
                           loss_ < optimizer.stepped_before};
    }
  }

  void on(const GradientsCleared& event) {
    for (auto& [handle, optimizer] : optimizers_) {
      std::optional<Round>& round = optimizer.round;
      if (round && !round->cleared_at && was_cleared(round->reached.front(), *round))
        round->cleared_at = event.site;
    }
  }

  void on(const OptimizerStep& step) {
    const auto found = optimizers_.find(step.optimizer);
    if (found != optimizers_.end()) found->second.stepped_before = history.now();
    if (found == optimizers_.end() || !found->second.round || step.skipped) return;
    Optimizer& optimizer = found->second;
    const Round round = *std::exchange(optimizer.round, std::nullopt);
    const auto is_cleared = [&](Handle each) { return was_cleared(each, round); };
    if (!std::ranges::all_of(round.reached, is_cleared) || !was_cleared_first(round)) {
      optimizers_.erase(found);
      return;
    }
    if (++optimizer.empty_steps == kEmptyStepsAtEnd) optimizer.suspicion = prepare(round, step);
    if (optimizer.empty_steps < kEmptySteps) return;
    report(*optimizer.suspicion);
    optimizers_.erase(found);
  }

  void on(const End& end) {
    for (const auto& [handle, optimizer] : optimizers_) {
      if (optimizer.suspicion && !end.died && end.saw_all_code) report(*optimizer.suspicion);
    }
  }

 private:
  /// The last backward() that reached an optimizer's parameters.
  struct Round {
    std::vector<Handle> reached;
    WriteId first_value;
    WriteId end;
    CallSite backward;
    bool follows_step;  ///< A step came between its loss and it.
    std::optional<CallSite> cleared_at;
  };
  /// One that has yet to apply a gradient.
  struct Optimizer {
    std::unordered_set<Handle> parameters;
    std::optional<Round> round;
    int backwards = 0, empty_steps = 0;
    WriteId stepped_before = kNoWrite;
    std::optional<Incident> suspicion;
  };

  const Write* zeroing_of(const ParameterState& state, const Round& round) const {
    const auto zeroes = [](const Write& write) {
      return write.has(kOverwrites) && write.sources == 0 && write.change == Change::Overwritten;
    };
    const std::vector<const Write*> writes = history.lineage(state.gradient.value_or(kNoWrite));
    const auto found = std::ranges::find_if(
        writes, [&](const Write* each) { return each->id >= round.end && zeroes(*each); });
    const auto refills = [](const Write* each) { return each->has(kAdds | kCopies); };
    return found != writes.end() && std::none_of(writes.begin(), found, refills) ? *found : nullptr;
  }

  bool was_cleared(Handle parameter, const Round& round) {
    const std::optional<ParameterState> state = host.parameter(parameter);
    return state && (!state->gradient || zeroing_of(*state, round) != nullptr);
  }

  /// Some optimizers clear the gradients themselves, once they have applied them.
  bool was_cleared_first(const Round& round) {
    const ParameterState state = *host.parameter(round.reached.front());
    const Write* zeroing = zeroing_of(state, round);
    return state.value == round.first_value || (zeroing != nullptr && zeroing->id < state.value);
  }

  Incident prepare(const Round& round, const OptimizerStep& step) {
    const Write* zeroing = zeroing_of(*host.parameter(round.reached.front()), round);
    Path path{round.cleared_at.value_or(zeroing != nullptr ? zeroing->site : step.site), round.backward};
    if (round.cleared_at || zeroing != nullptr) path.chain.push_back({step.site, "this finds no gradients"});
    const bool steps_first = round.follows_step;
    if (steps_first) path = {round.backward, step.site, {{path.cause, "its gradients are cleared here"}}};
    return incident(
        path, write_evidence(Evidence{steps_first ? Reason::StepFirst : Reason::Cleared,
                                      parameter_names(round.reached), host.variable_of(step.optimizer)}));
  }

  std::map<Handle, Optimizer> optimizers_;
  WriteId loss_ = kNoWrite;
};

}  // namespace

constinit const DetectorType kCleared = kDetector<Cleared>;

}  // namespace culprit::probes::untrained_parameter
