#include "probes/rules/invalid_op/scaler.h"

#include <deque>

namespace culprit::probes::invalid_op {
namespace {

class ScalerSteps : public Detector {
 public:
  using Detector::Detector;

  void on(const ParametersAssigned& event) {
    constexpr std::size_t kMostOptimizers = 8;
    if (event.is_new) {
      std::erase_if(optimizers_, [&](const Optimizer& each) { return each.handle == event.optimizer; });
      if (optimizers_.size() == kMostOptimizers) optimizers_.pop_back();
      optimizers_.push_front({event.optimizer, event.site});
    }
    const auto found = std::ranges::find(optimizers_, event.optimizer, &Optimizer::handle);
    if (found != optimizers_.end())
      std::ranges::copy(event.parameters, std::back_inserter(found->parameters));
  }

  void on(const Backward& event) {
    backward_ = event.site;
    backward_began_ = history.now();
    cleared_at_ = stepped_at_ = std::nullopt;
  }
  void on(const GradientsCleared& event) { cleared_at_ = event.site; }
  void on(const OptimizerStep& step) { stepped_at_ = step.site; }

  void on(const OpRefused& event) {
    Evidence evidence{.reason = event.reason, .misstep = misstep_in(event.reason)};
    if (!evidence.misstep || !first_time(event.site)) return;
    Path path{event.site, event.site};
    if (evidence.misstep == Misstep::Float16Weights) trace_float16(path);
    if (evidence.misstep == Misstep::NoGradients) evidence.misstep = trace_no_gradients(path);
    if (evidence.misstep == Misstep::NoScale) path.cause = backward_.value_or(event.site);
    const auto unscales = [](const Write& write) { return write.has(kUnscales); };
    if (evidence.misstep == Misstep::NoStep && history.first_since(backward_began_, unscales) == nullptr)
      path.cause = stepped_at_.value_or(event.site);
    report(path, evidence);
  }

 private:
  struct Optimizer {
    Handle handle;
    CallSite made_at;
    std::vector<Handle> parameters;
  };

  void trace_float16(Path& path) {
    path.topic = Topic::Float16;
    for (const Optimizer& optimizer : optimizers_) {
      for (const Handle parameter : optimizer.parameters) {
        const std::optional<ParameterState> state = host.parameter(parameter);
        if (!state || !state->gradient || state->element_size != 2) continue;
        path.cause = history.narrowed_at(state->value).value_or(path.cause);
        return;
      }
    }
  }

  Misstep trace_no_gradients(Path& path) {
    const auto is_alive = [&](Handle each) { return host.parameter(each).has_value(); };
    const auto has_gradient = [&](Handle each) { return gradient_of(each).has_value(); };
    std::vector<CallSite> idle;
    for (const Optimizer& optimizer : optimizers_) {
      if (std::ranges::any_of(optimizer.parameters, is_alive) &&
          std::ranges::none_of(optimizer.parameters, has_gradient))
        idle.push_back(optimizer.made_at);
    }
    if (!backward_ || idle.size() != 1 || (cleared_at_ && stepped_at_)) return Misstep::NoGradients;
    path.cause = cleared_at_.value_or(idle.front());
    path.chain.push_back({*backward_, "the last backward() runs here"});
    return cleared_at_ ? Misstep::Cleared : Misstep::NotReached;
  }

  std::deque<Optimizer> optimizers_;  ///< The latest first.
  std::optional<CallSite> backward_;
  WriteId backward_began_ = 0;
  std::optional<CallSite> cleared_at_, stepped_at_;  ///< Since then.
};

struct Explanation {
  Misstep misstep;
  const char *what, *cause_label, *advice;
};

constexpr Explanation kExplanations[] = {
    {Misstep::Float16Weights, "the weights are float16, so their gradients would underflow when unscaled",
     "the weights get that type here",
     "keep the trained weights in float32, and get the speed from torch.autocast"},
    {Misstep::Cleared, "the gradients are cleared before the step", "the gradients are gone after this",
     "clear the gradients before backward(), or after the step"},
    {Misstep::NotReached, "backward() has reached none of the optimizer's parameters",
     "it is given them here",
     "give the optimizer the parameters that the loss depends on, and check that those are not frozen"},
    {Misstep::NoGradients, "none of the optimizer's parameters has a gradient", "",
     "step only after a backward() that reaches those parameters, and clear the gradients after that"},
    {Misstep::NoScale, "no loss has been scaled", "this loss is not scaled",
     "call scaler.scale(loss).backward()"},
    {Misstep::UnscaledTwice, "the gradients have been unscaled already", "",
     "call unscale_() once for each step, after the last backward() that adds to it"},
    {Misstep::NoStep, "it has seen no step since its last update()",
     "this steps with gradients that are still scaled",
     "step with scaler.step(optimizer), and call update() only after that"},
    {Misstep::NoUpdate, "update() has not been called since its last step", "",
     "call scaler.update() once all the optimizers have stepped"},
};

}  // namespace

constinit const DetectorType kScalerSteps = kDetector<ScalerSteps>;

std::optional<Misstep> misstep_in(std::string_view reason) {
  if (says(reason, "unscale FP16 gradients")) return Misstep::Float16Weights;
  if (says(reason, "No inf checks were recorded for")) return Misstep::NoGradients;
  if (says(reason, "No inf checks were recorded prior")) return Misstep::NoStep;
  if (says(reason, "scaler.scale(loss")) return Misstep::NoScale;
  if (says(reason, "unscale_() has already been called")) return Misstep::UnscaledTwice;
  if (says(reason, "step() has already been called", "is being called after step()"))
    return Misstep::NoUpdate;
  return std::nullopt;
}

Wording explain_misstep(const Fault<Evidence>& fault) {
  const Misstep misstep = *fault.evidence.misstep;
  const Explanation& explanation = *std::ranges::find(kExplanations, misstep, &Explanation::misstep);
  const bool has_cause = !same_stretch(fault.cause, fault.symptom);
  Wording wording{.message = fmt::format("GradScaler cannot go on: {}", explanation.what),
                  .cause_label = has_cause ? explanation.cause_label : "",
                  .symptom_label = "refused here",
                  .notes = {fault.evidence.reason}};
  wording.advise(explanation.advice);
  if (misstep == Misstep::Float16Weights && has_cause)
    wording.remedies.back().changes = {change::RemoveCast{}};
  if (misstep == Misstep::NoGradients) wording.note("the trail breaks here: why they have none was not seen");
  return wording;
}

}  // namespace culprit::probes::invalid_op
