// The schedulers' base, and those that follow a metric or other schedulers.
#include "engine/optim/scheduler.h"

#include <limits>

#include "engine/ops/nn/literals.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/observer.h"
#include "engine/values/nesting.h"
#include "engine/values/snapshot.h"

namespace culprit::engine {
namespace {

class ReduceOnPlateau : public Scheduler {
 public:
  explicit ReduceOnPlateau(const NamedArguments& arguments) : Scheduler("ReduceLROnPlateau", arguments) {
    if (number("factor") >= 1) refuse("Factor should be < 1.0.");
    if (!says("mode", "min") && !says("mode", "max")) refuse("mode must be 'min' or 'max'");
    if (!says("threshold_mode", "rel") && !says("threshold_mode", "abs"))
      refuse("threshold_mode must be 'rel' or 'abs'");
    progress_.best = sign() * std::numeric_limits<double>::infinity();
    note_rates();
  }

  void restart() override {
    refuse("ReduceLROnPlateau cannot be part of another scheduler, since its step() needs a metric");
  }

  Value state_dict() const override {
    Value saved = Scheduler::state_dict();
    saved.object()->set_item("best", progress_.best);
    saved.object()->set_item("num_bad_epochs", progress_.bad_epochs);
    saved.object()->set_item("cooldown_counter", progress_.cooldown);
    return saved;
  }

  void load_state_dict(Dict& saved) override {
    Scheduler::load_state_dict(saved);
    progress_ = {saved.item("best").number(), saved.item("num_bad_epochs").integer(),
                 saved.item("cooldown_counter").integer()};
  }

  void keep(Snapshot& snapshot) override {
    Scheduler::keep(snapshot);
    snapshot.keep(progress_);
  }

 private:
  bool says(std::string_view name, std::string_view text) const {
    return from_value<std::string>((*this)[name]) == text;
  }
  double sign() const { return says("mode", "min") ? 1 : -1; }

  void advance(const Value& given) override {
    if (given.is_none()) refuse("ReduceLROnPlateau.step() is missing the argument `metrics`");
    auto& [best, bad_epochs, cooldown] = progress_;
    const double metric = given.number(), margin = sign() * number("threshold");
    const bool better =
        sign() * metric < sign() * (says("threshold_mode", "rel") ? best * (1 - margin) : best - margin);
    ++last_epoch_;
    if (better) best = metric;
    bad_epochs = better || cooldown > 0 ? 0 : bad_epochs + 1;
    if (cooldown > 0) --cooldown;
    if (bad_epochs <= number("patience")) return;

    std::size_t index = 0;
    for (const ParameterGroup& group : groups()) {
      const double rate = group.number("lr"),
                   lower = std::max(rate * number("factor"), for_group("min_lr", index++).number());
      if (rate - lower > number("eps")) group.set("lr", lower);
    }
    cooldown = (*this)["cooldown"].integer();
    bad_epochs = 0;
  }

  struct {
    double best = 0;
    std::int64_t bad_epochs = 0, cooldown = 0;
  } progress_;
};

std::vector<Scheduler*> parts_of(const Value& schedulers) {
  std::vector<Scheduler*> parts;
  for (const Value& part : schedulers.elements()) parts.push_back(&from_value<Scheduler>(part));
  if (parts.empty()) refuse("expected at least one scheduler, but got no scheduler.");
  return parts;
}

/// Its parts have all the settings: a milestone here is where one begins, and says nothing of the end.
class Composite : public Scheduler {
 public:
  using Scheduler::Scheduler;

  std::map<std::string, double> settings() const override { return {}; }
  std::vector<Schedule*> parts() const override {
    const std::vector<Scheduler*> all = parts_of((*this)["schedulers"]);
    return {all.begin(), all.end()};
  }
};

/// Steps all of its schedulers together.
class Chained : public Composite {
 public:
  explicit Chained(const NamedArguments& arguments)
      : Composite("ChainedScheduler", with_optimizer(arguments)) {
    note_rates();
  }

  void restart() override {
    const NestingGuard guard;
    for (Scheduler* part : parts_of((*this)["schedulers"])) part->restart();
  }

 private:
  static NamedArguments with_optimizer(NamedArguments arguments) {
    arguments.back().second = (*parts_of(arguments.front().second).front())["optimizer"];
    return arguments;
  }

  void advance(const Value& given) override {
    for (Scheduler* part : parts_of((*this)["schedulers"])) part->step(given);
  }
};

/// Hands over from one scheduler to the next at each milestone.
class InSequence : public Composite {
 public:
  explicit InSequence(const NamedArguments& arguments)
      : Composite("SequentialLR", arguments),
        milestones_(from_value<std::vector<std::int64_t>>((*this)["milestones"])) {
    const std::vector<Scheduler*> parts = parts_of((*this)["schedulers"]);
    if (parts.size() != milestones_.size() + 1) {
      refuse("SequentialLR expects one more scheduler than milestones, but got {} and {}", parts.size(),
             milestones_.size());
    }
    for (Scheduler* part : parts) {
      if (!(*part)["optimizer"].is((*this)["optimizer"]))
        refuse("SequentialLR expects all schedulers to belong to the same optimizer");
      part->restart();
    }
    InSequence::restart();
  }

  void restart() override {
    const NestingGuard guard;
    last_epoch_ = 0;
    for (const ParameterGroup& group : groups()) group.set("lr", Value(group["initial_lr"]));
    current().restart();
    note_rates();
  }

 private:
  Scheduler& current() const {
    const auto passed =
        std::ranges::count_if(milestones_, [&](std::int64_t milestone) { return milestone <= last_epoch_; });
    return *parts_of((*this)["schedulers"]).at(passed);
  }

  void advance(const Value& /*given*/) override {
    ++last_epoch_;
    current().step(std::ranges::count(milestones_, last_epoch_) > 0 ? Value(0) : Value());
  }

  std::vector<std::int64_t> milestones_;
};

template <class Kind>
Value build(const NamedArguments& arguments) {
  return std::make_shared<Kind>(arguments);
}

}  // namespace

Scheduler::Scheduler(std::string_view type, NamedArguments arguments)
    : type_(type), arguments_(std::move(arguments)) {
  const Value& optimizer = (*this)["optimizer"];
  if (optimizer.object<DescentOptimizer>() == nullptr)
    refuse("{} is not an Optimizer", optimizer.type_name());
  created_at = context().site;
}

std::map<std::string, double> Scheduler::settings() const {
  std::map<std::string, double> numbers;
  for (const auto& [key, value] : arguments_) {
    const auto* list = value.object<Sequence>();
    for (const Value& item : list != nullptr ? list->items : std::vector{value}) {
      if (!item.is_number()) continue;
      double& largest = numbers.try_emplace(key.text(), item.number()).first->second;
      largest = std::max(largest, item.number());
    }
  }
  return numbers;
}

double Scheduler::rate() const {
  double largest = 0;
  for (const ParameterGroup& group : groups()) largest = std::max(largest, group.number("lr"));
  return largest;
}

const Value* Scheduler::find(std::string_view name) const {
  const auto found = std::ranges::find(
      arguments_, name, [](const auto& argument) -> std::string_view { return argument.first.text(); });
  return found == arguments_.end() ? nullptr : &found->second;
}

Value Scheduler::for_group(std::string_view name, std::size_t group) const {
  const auto* each = (*this)[name].object<Sequence>();
  if (each == nullptr) return (*this)[name];
  if (each->items.size() != groups().size())
    refuse("expected {} values for {}, got {}", groups().size(), name, each->items.size());
  return each->items[group];
}

void Scheduler::step(const Value& given) {
  const NestingGuard guard;
  advance(given);
  note_rates();
  context().notify(&Observer::on_schedule_step, *this);
}

void Scheduler::note_rates() {
  last_rates_.clear();
  for (const ParameterGroup& group : groups()) last_rates_.push_back(group["lr"]);
}

Value Scheduler::state_dict() const {
  const NestingGuard guard;
  Value saved = make_dict({{"last_epoch", last_epoch_}, {"_last_lr", make_list(last_rates_)}});
  if (const Value* schedulers = find("schedulers")) {
    std::vector<Value> states;
    for (const Scheduler* part : parts_of(*schedulers)) states.push_back(part->state_dict());
    saved.object()->set_item("_schedulers", make_list(std::move(states)));
  }
  return saved;
}

void Scheduler::load_state_dict(Dict& saved) {
  const NestingGuard guard;
  last_epoch_ = saved.item("last_epoch").integer();
  last_rates_ = saved.item("_last_lr").elements();
  if (const Value* schedulers = find("schedulers")) {
    const Value states = saved.item("_schedulers");
    std::int64_t index = 0;
    for (Scheduler* part : parts_of(*schedulers))
      part->load_state_dict(from_value<Dict>(from_value<Sequence>(states).item(index++)));
  }
}

std::optional<Value> Scheduler::attribute(Symbol name) {
  if (name == "last_epoch"_name) return last_epoch_;
  const Value* argument = find(name.text());
  return argument != nullptr ? std::optional(*argument) : std::nullopt;
}

const Native* Scheduler::method(Symbol name) const {
  static const Methods methods{
      {"step(self, epoch|metrics=None)", [](Scheduler& self, const Value& given) { self.step(given); }},
      {"state_dict(self)", [](Scheduler& self) { return self.state_dict(); }},
      {"load_state_dict(self, state_dict)",
       [](Scheduler& self, Dict& saved) { self.load_state_dict(saved); }},
      {"get_last_lr(self)", [](Scheduler& self) { return make_list(self.last_rates_); }},
  };
  return methods.find(name);
}

std::vector<std::string> Scheduler::member_names() const {
  return {"step", "get_last_lr", "state_dict", "load_state_dict", "last_epoch", "optimizer"};
}

void Scheduler::keep(Snapshot& snapshot) {
  snapshot.keep(last_epoch_);
  snapshot.keep(last_rates_);
  for (const auto& [_, value] : arguments_) snapshot.visit(value);
}

void add_schedulers(Namespace& schedulers) {
  add_formula_schedulers(schedulers);
  NativeClass::add(schedulers,
                   "ReduceLROnPlateau(optimizer, mode='min', factor=0.1, patience=10, threshold=0.0001, "
                   "threshold_mode='rel', cooldown=0, min_lr=0, eps=1e-08)",
                   build<ReduceOnPlateau>);
  NativeClass::add(schedulers, "ChainedScheduler(schedulers, optimizer=None)", build<Chained>);
  NativeClass::add(schedulers, "SequentialLR(optimizer, schedulers, milestones)", build<InSequence>);
}

}  // namespace culprit::engine
