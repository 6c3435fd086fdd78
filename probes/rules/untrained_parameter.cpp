// A parameter gets gradients, and nothing ever updates it.
#include <unordered_map>

#include "probes/core/rule.h"

namespace culprit::probes::untrained_parameter {
namespace {

struct Evidence {
  std::vector<std::string> parameters;
  std::string optimizer;
  bool in_optimizer = false;

  void fields(auto&& field) {
    field("parameters", parameters, "Those that get gradients and never change");
    field("optimizer", optimizer,
          "The optimizer that holds the first of them, or else the rest of their model");
    field("in_optimizer", in_optimizer, "It holds them, but never steps");
  }
  Severity severity() const { return Severity::Warning; }
};

/// Gradients are accumulated over fewer backward passes than this.
constexpr std::int64_t kLongWait = 64;

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const ParametersAssigned& event) {
    optimizers_.try_emplace(event.optimizer, Optimizer{event.site});
    if (first_optimizer_ == nullptr) first_optimizer_ = event.optimizer;
    for (const Handle parameter : event.parameters) holders_[parameter] = event.optimizer;
  }

  void on(const GradientsAccumulated& event) {
    const auto held =
        std::ranges::find_if(event.parameters, [&](Handle each) { return holders_.contains(each); });
    for (const Handle parameter : event.parameters) {
      const std::optional<ParameterState> state =
          seen_.insert(parameter).second ? host.parameter(parameter) : std::nullopt;
      if (!state) continue;
      waiting_.push_back(
          {parameter, state->value, event.site, held != event.parameters.end() ? holders_[*held] : nullptr});
    }
    if (++backwards_ == kLongWait) look_again([](const Waiting& /*each*/) { return true; });
  }

  void on(const OptimizerStep& step) {
    optimizers_[step.optimizer].has_stepped = true;
    if (waiting_.empty()) return;
    const std::set stepped(step.parameters.begin(), step.parameters.end());
    std::erase_if(waiting_, [&](const Waiting& each) {
      return stepped.contains(each.parameter) ||
             (holders_.contains(each.parameter) && holders_[each.parameter] == step.optimizer);
    });
    look_again([&](Waiting& each) {
      ++each.steps_missed;
      return !holders_.contains(each.parameter);
    });
  }

  void on(const End& end) {
    // Gradients that no optimizer is there for, as in a saliency map, are not meant to be applied.
    if (end.died || first_optimizer_ == nullptr) return;
    std::erase_if(waiting_, [&](const Waiting& each) {
      // One that is gone may have been updated by hand after the only step that it is known to have missed.
      const int enough = host.parameter(each.parameter) ? 1 : 2;
      if (holders_.contains(each.parameter)) {
        return optimizers_[optimizer_for(each)].has_stepped || !end.saw_all_steps || has_found_error();
      }
      return each.steps_missed < enough;
    });
    look_again([](const Waiting& /*each*/) { return true; });
    if (waiting_.empty()) return;

    const Handle optimizer = optimizer_for(waiting_.front());
    Evidence evidence{.optimizer = optimizers_[optimizer].name,
                      .in_optimizer = holders_.contains(waiting_.front().parameter)};
    for (const Waiting& each : waiting_) {
      if (!each.name.empty()) evidence.parameters.push_back(each.name);
    }
    report({optimizers_[optimizer].made_at, waiting_.front().backward}, evidence);
  }

 private:
  struct Optimizer {
    CallSite made_at;
    std::string name;
    bool has_stepped = false;
  };
  /// A parameter that has not changed since its first gradient.
  struct Waiting {
    Handle parameter;
    WriteId value;
    CallSite backward;
    Handle neighbour;  ///< The optimizer of another parameter of that backward, if there is one.
    int steps_missed = 0;
    bool is_named = false;
    bool is_fixed = false;  ///< In eval mode and in no optimizer, as a teacher is on purpose.
    std::string name;
  };

  Handle optimizer_for(const Waiting& waiting) const {
    const auto holder = holders_.find(waiting.parameter);
    if (holder != holders_.end()) return holder->second;
    return waiting.neighbour != nullptr ? waiting.neighbour : first_optimizer_;
  }

  /// Forgets those that have changed. The suspects among the rest are named now, since a script's objects
  /// may be gone when it ends.
  void look_again(const auto& is_suspect) {
    std::erase_if(waiting_, [&](const Waiting& each) {
      const std::optional<ParameterState> state = host.parameter(each.parameter);
      return state && state->value != each.value;
    });
    for (Waiting& each : waiting_) {
      const std::optional<ParameterState> state = host.parameter(each.parameter);
      if (!state || !is_suspect(each) || first_optimizer_ == nullptr || std::exchange(each.is_named, true))
        continue;
      each.name = host.tensor_name(state->storage);
      std::string& optimizer = optimizers_[optimizer_for(each)].name;
      if (optimizer.empty()) optimizer = host.optimizer_name(optimizer_for(each));
      const auto owner = host.module(host.module_at(each.name.substr(0, each.name.rfind('.'))));
      each.is_fixed = owner && !owner->training && !holders_.contains(each.parameter);
    }
    std::erase_if(waiting_, [](const Waiting& each) { return each.is_fixed; });
  }

  std::unordered_map<Handle, Optimizer> optimizers_;
  Handle first_optimizer_ = nullptr;
  std::unordered_map<Handle, Handle> holders_;  ///< By parameter.
  std::set<Handle> seen_;
  std::vector<Waiting> waiting_;
  std::int64_t backwards_ = 0;
};

Wording explain(const Fault<Evidence>& fault) {
  const std::vector<std::string>& parameters = fault.evidence.parameters;
  const std::string names = first_of({listing(parameters), "a parameter"});
  const std::string optimizer = first_of({fault.evidence.optimizer, "optimizer"});
  const bool several = parameters.size() > 1;
  Wording wording{
      .message = names +
                 (several ? " get gradients but are never updated" : " gets a gradient but is never updated"),
      .cause_label = several ? "no optimizer steps these parameters" : "no optimizer steps this parameter",
      .symptom_label = "the gradients are computed and not used",
      .identity = parameters.empty() ? "" : parameters.front()};
  if (fault.evidence.in_optimizer) {
    wording.advise("call " + optimizer + ".step() after backward()", {change::CallStep{optimizer}});
  } else {
    wording.note(
        "an optimizer lacks what was made after it, and parameters() lacks the layers in a plain list");
    wording.advise("give " + names + " to an optimizer whose step() is called",
                   {change::AddToOptimizer{parameters}});
  }
  wording.advise("or, to freeze on purpose, call requires_grad_(False), which also saves the work");
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("untrained-parameter");

}  // namespace culprit::probes::untrained_parameter
