// A parameter of 16 bits is stepped, and each update is smaller than the gap to the next number.
#include <bit>

#include "probes/rules/untrained_parameter/evidence.h"

namespace culprit::probes::untrained_parameter {
namespace {

/// Values are compared with those after the first step at this one, and at each power of two after it.
constexpr std::uint64_t kFirstLook = 16;
/// The share of a sample's elements with a gradient that must not have moved, and how many there must be.
constexpr double kStuckShare = 0.9;
constexpr int kFewestElements = 4;

bool is_stuck(const ParameterSample& first, const ParameterSample& now) {
  if (first.values.size() != now.values.size() || now.gradient.size() != now.values.size()) return false;
  int pushed = 0, stuck = 0;
  for (std::size_t i = 0; i < now.values.size(); ++i) {
    if (now.gradient[i] == 0) continue;
    ++pushed;
    stuck += first.values[i] == now.values[i];
  }
  return pushed >= kFewestElements && stuck >= kStuckShare * pushed;
}

class RoundedAway : public Detector {
 public:
  using Detector::Detector;

  void on(const ParametersAssigned& event) {
    if (begins_training(event)) optimizers_[event.optimizer] = {event.site, event.rate};
  }

  void on(const OptimizerStep& step) {
    const auto found = optimizers_.find(step.optimizer);
    if (found == optimizers_.end() || step.skipped || step.rates.empty()) return;
    Optimizer& optimizer = found->second;
    const double rate = std::ranges::max(step.rates);
    const bool is_warming_up =
        rate > optimizer.rate || (rate < optimizer.given_rate && rate >= optimizer.peak);
    optimizer.rate = rate;
    optimizer.peak = std::max(optimizer.peak, rate);
    if (++optimizer.steps == 1) {
      begin(optimizer, step);
    } else if (optimizer.steps >= kFirstLook && std::has_single_bit(optimizer.steps) && !is_warming_up) {
      look(optimizer, step);
      optimizer.parameters.clear();
    }
    if (optimizer.parameters.empty()) optimizers_.erase(found);
  }

 private:
  struct Optimizer {
    CallSite made_at;
    double given_rate = NAN, rate = HUGE_VAL, peak = 0;
    std::uint64_t steps = 0;
    std::vector<Handle> parameters;  ///< Those of 16 bits.
    std::vector<ParameterSample> samples;
    std::optional<CallSite> narrowed_at;  ///< Where the first of them got that type.
  };

  /// Another library's optimizer may carry what rounding loses over to the next step.
  void begin(Optimizer& optimizer, const OptimizerStep& step) {
    for (const Handle parameter : step.parameters) {
      const std::optional<ParameterState> state = host.parameter(parameter);
      const Write* update = state && state->element_size == 2 ? history.at(state->value) : nullptr;
      if (update == nullptr || !update->site.has(kOptimizer)) continue;
      optimizer.parameters.push_back(parameter);
      if (!optimizer.narrowed_at) optimizer.narrowed_at = history.narrowed_at(state->value);
    }
    if (!optimizer.parameters.empty()) optimizer.samples = host.sample(optimizer.parameters);
  }

  void look(const Optimizer& optimizer, const OptimizerStep& step) {
    const std::vector<ParameterSample> samples = host.sample(optimizer.parameters);
    std::vector<Handle> stuck;
    Evidence evidence{.reason = Reason::Rounding};
    for (std::size_t i = 0; i < std::min(samples.size(), optimizer.samples.size()); ++i) {
      const auto place = std::ranges::find(step.parameters, optimizer.parameters[i]);
      const double rate = place != step.parameters.end() ? step.rates[place - step.parameters.begin()] : 0;
      if (rate == 0 || !is_stuck(optimizer.samples[i], samples[i])) continue;
      stuck.push_back(optimizer.parameters[i]);
      evidence.dtype = samples[i].dtype;
      if (!std::isnan(rate)) evidence.rate = rate;
    }
    const Path path{optimizer.narrowed_at.value_or(optimizer.made_at), step.site};
    if (stuck.empty() || has_found_error() || !first_time(path.cause)) return;
    evidence.parameters = parameter_names(stuck);
    evidence.optimizer = host.variable_of(step.optimizer);
    report(path, evidence);
  }

  std::map<Handle, Optimizer> optimizers_;  ///< Until they are judged.
};

}  // namespace

constinit const DetectorType kRoundedAway = kDetector<RoundedAway>;

}  // namespace culprit::probes::untrained_parameter
