#pragma once

#include "engine/optim/optimizer_base.h"

namespace culprit::engine {

/// The base of the learning-rate schedulers.
class Scheduler : public Schedule {
 public:
  /// Each argument becomes an attribute, and one of them is `optimizer`.
  Scheduler(std::string_view type, NamedArguments arguments);

  std::string type_name() const override { return type_; }
  std::optional<Value> attribute(Symbol name) override;
  const Native* method(Symbol name) const override;
  std::vector<std::string> member_names() const override;
  void keep(Snapshot& snapshot) override;

  const Optimizer& optimizer() const override { return from_value<DescentOptimizer>((*this)["optimizer"]); }
  std::map<std::string, double> settings() const override;
  std::int64_t position() const override { return last_epoch_; }
  double rate() const override;

  /// `scheduler.step(given)`. Most take it for the epoch to jump to, and go one further without it.
  void step(const Value& given);
  /// Takes the first step again, from whatever rates the optimizer has now.
  virtual void restart() = 0;

  virtual Value state_dict() const;
  virtual void load_state_dict(Dict& saved);

  const Value* find(std::string_view name) const;
  const Value& operator[](std::string_view name) const { return *find(name); }
  double number(std::string_view name) const { return (*this)[name].number(); }
  /// An argument that is given once, or for each parameter group.
  Value for_group(std::string_view name, std::size_t group) const;
  std::vector<ParameterGroup> groups() const {
    return from_value<DescentOptimizer>((*this)["optimizer"]).groups();
  }

 protected:
  virtual void advance(const Value& given) = 0;
  void note_rates();

  std::int64_t last_epoch_ = 0;

 private:
  std::string type_;
  NamedArguments arguments_;
  std::vector<Value> last_rates_;
};

/// Those that follow a formula of the epoch.
void add_formula_schedulers(Namespace& schedulers);

}  // namespace culprit::engine
