// Schedulers that follow a formula of the epoch.
#include <cmath>
#include <numbers>

#include "engine/optim/scheduler.h"
#include "engine/tensor/errors.h"

namespace culprit::engine {
namespace {

/// A parameter group at an epoch.
struct Point {
  const Scheduler& settings;
  const ParameterGroup& group;
  std::size_t index;
  double epoch;

  double operator[](std::string_view name) const { return settings.for_group(name, index).number(); }
  double positive(std::string_view name) const {
    if (!((*this)[name] > 0)) refuse("Expected positive {}, but got {}", name, (*this)[name]);
    return (*this)[name];
  }
};

using Formula = double (*)(const Point&);

enum class Gives : std::uint8_t {
  /// The share of the initial rate. A step applies only its change, so edits and other schedulers add up.
  Share,
  Rate,
};

class FormulaScheduler : public Scheduler {
 public:
  FormulaScheduler(std::string_view type, const NamedArguments& arguments, Gives gives, Formula formula)
      : Scheduler(type, arguments), gives_(gives), formula_(formula) {
    for (const ParameterGroup& group : groups()) {
      if (group.find("initial_lr") != nullptr) continue;
      if (number("last_epoch") != -1)
        refuse("param 'initial_lr' is not specified in param_groups when resuming a scheduler");
      group.set("initial_lr", Value(group["lr"]));
    }
    FormulaScheduler::restart();
  }

  void restart() override {
    last_epoch_ = (*this)["last_epoch"].integer() + 1;
    if (last_epoch_ == 0 || gives_ == Gives::Rate) move_to(last_epoch_, false);
    note_rates();
  }

 private:
  void advance(const Value& given) override {
    const double epoch = given.is_none() ? last_epoch_ + 1 : given.number();
    last_epoch_ = static_cast<std::int64_t>(std::floor(epoch));
    move_to(epoch, !given.is_none());
  }

  void move_to(double epoch, bool jumps) {
    std::size_t index = 0;
    for (const ParameterGroup& group : groups()) group.set("lr", rate({*this, group, index++, epoch}, jumps));
  }

  double rate(const Point& at, bool jumps) const {
    const double value = formula_(at);
    if (gives_ == Gives::Rate) return value;
    const double least = find("eta_min") != nullptr ? number("eta_min") : 0;
    const double before = at.epoch == 0 ? 1 : formula_({*this, at.group, at.index, at.epoch - 1});
    const double span = jumps || before == 0 ? at.group.number("initial_lr") - least
                                             : (at.group.number("lr") - least) / before;
    return least + span * value;
  }

  Gives gives_;
  Formula formula_;
};

/// From 1 down to 0, as `progress` goes from 0 to 1.
double half_cosine(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

double progress(const Point& at) { return std::min(at.epoch / at.positive("total_iters"), 1.0); }

double lambda_at(const Point& at) {
  return from_value<Object>(at.settings.for_group("lr_lambda", at.index))
      .call({{static_cast<std::int64_t>(at.epoch)}})
      .number();
}

double multi_step(const Point& at) {
  const auto milestones = from_value<std::vector<double>>(at.settings["milestones"]);
  return std::pow(at["gamma"],
                  std::ranges::count_if(milestones, [&](double milestone) { return milestone <= at.epoch; }));
}

double linear(const Point& at) {
  const double start = at.positive("start_factor"), end = at["end_factor"];
  if (std::max(start, end) > 1 || end < 0) refuse("Multiplicative factors expected to be between 0 and 1.");
  return std::lerp(start, end, progress(at));
}

double warm_restarts(const Point& at) {
  double period = at.positive("T_0"), elapsed = at.epoch;
  const double growth = at["T_mult"];
  if (growth < 1) refuse("Expected integer T_mult >= 1, but got {}", growth);
  if (growth == 1) elapsed = std::fmod(elapsed, period);
  for (; elapsed >= period; period *= growth) elapsed -= period;
  return std::lerp(at["eta_min"], at.group.number("initial_lr"), half_cosine(elapsed / period));
}

/// Momentum falls as the rate rises: `height` is 0 at the lowest rate of a cycle, and 1 at the highest.
void cycle_momentum(const Point& at, double height) {
  if (!at.settings["cycle_momentum"].truth()) return;
  const double momentum = std::lerp(at["max_momentum"], at["base_momentum"], height);
  if (at.group.find("betas") != nullptr)
    return at.group.set("betas", make_tuple({momentum, at.group.betas().second}));
  if (at.group.find("momentum") == nullptr)
    refuse("optimizer must support momentum or beta1 with `cycle_momentum` option enabled");
  at.group.set("momentum", momentum);
}

double cyclic(const Point& at) {
  const double up = at.positive("step_size_up"),
               down = at.settings["step_size_down"].is_none() ? up : at["step_size_down"];
  const double cycle = std::floor(at.epoch / (up + down)), elapsed = at.epoch - cycle * (up + down);
  const std::string& mode = from_value<std::string>(at.settings["mode"]);
  if (mode != "triangular" && mode != "triangular2" && mode != "exp_range")
    refuse("mode is invalid and scale_fn is None");
  const double damping = mode == "triangular2" ? std::exp2(-cycle)
                         : mode == "exp_range" ? std::pow(at["gamma"], at.epoch)
                                               : 1;
  const double height = damping * (elapsed <= up ? elapsed / up : 1 - (elapsed - up) / down);
  cycle_momentum(at, height);
  return std::lerp(at["base_lr"], at["max_lr"], height);
}

double total_steps(const Point& at) {
  if (!at.settings["total_steps"].is_none()) return at.positive("total_steps");
  if (at.settings["epochs"].is_none() || at.settings["steps_per_epoch"].is_none()) {
    refuse("You must define either total_steps OR (epochs AND steps_per_epoch)");
  }
  return at.positive("epochs") * at.positive("steps_per_epoch");
}

double one_cycle(const Point& at) {
  const double total = total_steps(at), peak = at["max_lr"], start = peak / at["div_factor"],
               rise = at["pct_start"] * total - 1;
  if (at.epoch > total)
    refuse("Tried to step {} times. The specified number of total steps is {}", at.epoch, total);
  const std::string& strategy = from_value<std::string>(at.settings["anneal_strategy"]);
  if (strategy != "cos" && strategy != "linear")
    refuse("anneal_strategy must be one of 'cos' or 'linear', instead got {}", strategy);

  struct Corner {
    double step, rate, height;
  };
  std::vector<Corner> corners{{0, start, 0}, {rise, peak, 1}, {total - 1, start / at["final_div_factor"], 0}};
  if (at.settings["three_phase"].truth()) corners.insert(corners.end() - 1, {2 * rise, start, 0});
  const auto to = std::find_if(corners.begin() + 1, corners.end() - 1,
                               [&](const Corner& corner) { return at.epoch <= corner.step; });
  const Corner& from = *(to - 1);
  if (to->step == from.step) refuse("ZeroDivisionError: a phase of OneCycleLR is no steps long");
  const double elapsed = (at.epoch - from.step) / (to->step - from.step),
               share = strategy == "cos" ? 1 - half_cosine(elapsed) : elapsed;
  cycle_momentum(at, std::lerp(from.height, to->height, share));
  return std::lerp(from.rate, to->rate, share);
}

}  // namespace

void add_formula_schedulers(Namespace& schedulers) {
  const auto add = [&](std::string_view constructor, Gives gives, Formula formula) {
    NativeClass::add(schedulers, constructor, [=](const NamedArguments& arguments) {
      return std::make_shared<FormulaScheduler>(Signature(constructor).name(), arguments, gives, formula);
    });
  };
  using enum Gives;
  add("StepLR(optimizer, step_size, gamma=0.1, last_epoch=-1)", Share,
      [](const Point& at) { return std::pow(at["gamma"], std::floor(at.epoch / at.positive("step_size"))); });
  add("MultiStepLR(optimizer, milestones, gamma=0.1, last_epoch=-1)", Share, multi_step);
  add("ExponentialLR(optimizer, gamma, last_epoch=-1)", Share,
      [](const Point& at) { return std::pow(at["gamma"], at.epoch); });
  add("ConstantLR(optimizer, factor=0.3333333333333333, total_iters=5, last_epoch=-1)", Share,
      [](const Point& at) { return at.epoch < at["total_iters"] ? at["factor"] : 1; });
  add("LinearLR(optimizer, start_factor=0.3333333333333333, end_factor=1.0, total_iters=5, last_epoch=-1)",
      Share, linear);
  add("PolynomialLR(optimizer, total_iters=5, power=1.0, last_epoch=-1)", Share,
      [](const Point& at) { return std::pow(1 - progress(at), at["power"]); });
  add("CosineAnnealingLR(optimizer, T_max, eta_min=0.0, last_epoch=-1)", Share,
      [](const Point& at) { return half_cosine(at.epoch / at.positive("T_max")); });
  add("LambdaLR(optimizer, lr_lambda, last_epoch=-1)", Rate,
      [](const Point& at) { return at.group.number("initial_lr") * lambda_at(at); });
  add("MultiplicativeLR(optimizer, lr_lambda, last_epoch=-1)", Rate,
      [](const Point& at) { return at.group.number("lr") * (at.epoch > 0 ? lambda_at(at) : 1); });
  add("CosineAnnealingWarmRestarts(optimizer, T_0, T_mult=1, eta_min=0.0, last_epoch=-1)", Rate,
      warm_restarts);
  add("CyclicLR(optimizer, base_lr, max_lr, step_size_up=2000, step_size_down=None, mode='triangular', "
      "gamma=1.0, *, cycle_momentum=True, base_momentum=0.8, max_momentum=0.9, last_epoch=-1)",
      Rate, cyclic);
  add("OneCycleLR(optimizer, max_lr, total_steps=None, epochs=None, steps_per_epoch=None, pct_start=0.3, "
      "anneal_strategy='cos', cycle_momentum=True, base_momentum=0.85, max_momentum=0.95, div_factor=25.0, "
      "final_div_factor=10000.0, three_phase=False, last_epoch=-1)",
      Rate, one_cycle);
}

}  // namespace culprit::engine
