// An optimizer applies a gradient that still holds what it applied before.
#include <unordered_map>

#include "probes/core/rule.h"

namespace culprit::probes::missing_zero_grad {
namespace {

struct Evidence {
  std::string tensor, optimizer;
  bool unreached = false;
  std::optional<bool> in_closure;

  void fields(auto&& field) {
    field("tensor", tensor, "A parameter whose gradient is applied again");
    field("optimizer", optimizer, "The optimizer that applies it");
    field("unreached", unreached, "No backward() has come to that parameter since the step before");
    field("in_closure", in_closure,
          "It happens within one step, which runs a closure many times, as LBFGS does");
  }
  Severity severity() const { return Severity::Warning; }
  /// An optimizer that was left with a replaced model goes on applying that model's last gradient.
  bool yields_to(const Rival& other) const { return unreached && other.rule == "untrained-parameter"; }
};

class Listener : public Detector {
 public:
  using Detector::Detector;

  // Checked first, since once backward has added to a gradient, the old part cannot be told from the new.
  void on(const Backward& backward) {
    last_backward_ = backward.site;
    if (reached_ && has_stepped_on(*reached_)) stale_in_closure_ = reached_->parameter;
    for (auto& [parameter, applied] : applied_) {
      if (applied.gradient && !still_holds(parameter, *applied.gradient)) applied.gradient.reset();
    }
  }

  void on(const GradientsAccumulated& event) {
    if (const auto state = event.parameters.empty() ? std::nullopt : host.parameter(event.parameters.front()))
      reached_ = {event.parameters.front(), state->value, state->gradient.value_or(kNoWrite)};
    for (const Handle parameter : event.parameters) {
      const auto found = applied_.find(parameter);
      if (found == applied_.end() || !found->second.gradient) continue;
      found->second.gradient = gradient_of(parameter);
      found->second.backward = event.site;
    }
  }

  void on(const OptimizerStep& step) {
    reached_.reset();
    if (step.skipped) return;
    if (const Handle parameter = std::exchange(stale_in_closure_, nullptr)) blame_closure(step, parameter);
    const auto is_applied_again = [&](Handle parameter) {
      const Applied& applied = applied_[parameter];
      return applied.optimizer == step.optimizer && applied.gradient &&
             still_holds(parameter, *applied.gradient);
    };
    if (Optimizer& optimizer = optimizers_[step.optimizer]; !optimizer.is_blamed) {
      const auto stale = std::ranges::find_if(step.parameters, is_applied_again);
      optimizer.has_just_repeated = stale != step.parameters.end();
      if (optimizer.has_just_repeated) note_repeat(optimizer, step, *stale);
    }
    for (const Handle parameter : step.parameters)
      applied_[parameter] = {step.optimizer, gradient_of(parameter)};
  }

  /// No further step has shown that it happens only once.
  void on(const End& /*end*/) {
    for (const auto& [handle, optimizer] : optimizers_) {
      if (optimizer.has_just_repeated && !optimizer.is_blamed) report(*optimizer.first_repeat);
    }
  }

  /// The clearing may have been in the part that was left out.
  void on(const StepAbandoned& /*event*/) { applied_.clear(); }

 private:
  struct Applied {
    Handle optimizer = nullptr;
    std::optional<WriteId> gradient;   ///< The latest state of `.grad` that is known to hold it.
    std::optional<CallSite> backward;  ///< The last that added to it.
  };

  struct Optimizer {
    std::optional<Incident> first_repeat;
    bool has_just_repeated = false, is_blamed = false;
  };

  /// A parameter as the last backward() left it, if no step has ended since.
  struct Reached {
    Handle parameter;
    WriteId value, gradient;
  };

  /// Whether a step that is still running has moved it, and left its gradient.
  bool has_stepped_on(const Reached& reached) {
    const std::optional<ParameterState> state = host.parameter(reached.parameter);
    const Write* update = state && state->value != reached.value ? history.at(state->value) : nullptr;
    return update != nullptr && update->site.has(kOptimizer) &&
           still_holds(reached.parameter, reached.gradient);
  }

  void blame_closure(const OptimizerStep& step, Handle parameter) {
    const std::optional<ParameterState> state = host.parameter(parameter);
    if (!state || std::exchange(optimizers_[step.optimizer].is_blamed, true)) return;
    report({*last_backward_, step.site}, Evidence{.tensor = host.tensor_name(state->storage),
                                                  .optimizer = host.variable_of(step.optimizer),
                                                  .in_closure = true});
  }

  /// It takes two, since one gradient that is left over from an earlier stage of the training does no harm.
  void note_repeat(Optimizer& optimizer, const OptimizerStep& step, Handle parameter) {
    optimizer.is_blamed = optimizer.first_repeat.has_value();
    if (optimizer.is_blamed) return report(*optimizer.first_repeat);
    const std::optional<CallSite>& backward = applied_[parameter].backward;
    const Evidence evidence{host.tensor_name(host.parameter(parameter)->storage),
                            host.variable_of(step.optimizer), !backward};
    Path path{backward.value_or(step.site), step.site};
    if (!backward && last_backward_) path.chain.push_back({*last_backward_, "this gives it no new gradient"});
    optimizer.first_repeat = incident(path, write_evidence(evidence));
  }

  /// Clipping, scaling and adding noise change a gradient, but do not clear it.
  bool still_holds(Handle parameter, WriteId applied) {
    WriteId id = gradient_of(parameter).value_or(kNoWrite);
    while (id > applied) {
      const Write* write = history.at(id);
      if (write == nullptr || write->has(kOverwrites) || (write->has(kMultiplies) && write->scalar == 0))
        return false;
      const std::vector<WriteId> sources = history.sources_of(*write);
      if (write->has(kAdds) && sources.size() == 2 && sources[0] == sources[1]) return false;  // g - g
      const bool is_derived = write->change == Change::Made && write->same_shape_as >= 0 && !sources.empty();
      id = is_derived ? sources[write->same_shape_as] : write->previous;
    }
    return id == applied && applied != kNoWrite;
  }

  std::unordered_map<Handle, Applied> applied_;  ///< By parameter.
  std::map<Handle, Optimizer> optimizers_;
  std::optional<CallSite> last_backward_;
  std::optional<Reached> reached_;
  Handle stale_in_closure_ = nullptr;
};

Wording explain(const Fault<Evidence>& fault) {
  const std::string optimizer = first_of({fault.evidence.optimizer, "optimizer"});
  const std::string gradient = first_of({phrase("the gradient of {}", fault.evidence.tensor), "a gradient"});
  Wording wording{
      .message = fmt::format("{}.step() applies {} again, because nothing cleared it", optimizer, gradient),
      .cause_label = "the last step's gradient is still there",
      .symptom_label = "applied for the second time",
      .identity = optimizer,
      .notes = {"backward() adds to .grad, so each update repeats all earlier ones"}};
  wording.advise(
      fault.evidence.in_closure
          ? fmt::format("call {}.zero_grad() in the closure, which one step runs many times", optimizer)
          : fmt::format("call {0}.zero_grad() between {0}.step() and the next backward()", optimizer),
      {change::InsertAfterStep{"call {} after each of its steps", optimizer, "zero_grad()"}});
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("missing-zero-grad");

}  // namespace culprit::probes::missing_zero_grad
