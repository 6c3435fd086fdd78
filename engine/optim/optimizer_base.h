// What all optimizers share: parameter groups, state and the step. Each adds only its rule.
#pragma once

#include <unordered_map>

#include "engine/nn/native_class.h"
#include "engine/optim/optimizer.h"
#include "engine/values/containers.h"
#include "kernels/table/optimizer.h"

namespace culprit::engine {

/// One dict of `param_groups`, which a config may edit at any time.
class ParameterGroup {
 public:
  explicit ParameterGroup(const Value& dict) : dict_(&from_value<Dict>(dict)) {}

  const Value* find(std::string_view key) const;
  const Value& operator[](std::string_view key) const;
  double number(std::string_view key) const { return (*this)[key].number(); }
  /// False if it is absent.
  bool flag(std::string_view key) const { return find(key) != nullptr && find(key)->truth(); }
  std::pair<double, double> betas() const;
  void set(const std::string& key, const Value& value) const { dict_->set_item(key, value); }

 private:
  Dict* dict_;
};

/// What an optimizer remembers of one parameter.
struct ParameterState {
  Tensor parameter;
  std::int64_t steps = 0;  ///< Counts the one that is being taken.
  std::vector<std::pair<Symbol, Tensor>> moments;
  double product = 1;  ///< NAdam's product of momenta.

  /// Under PyTorch's name for it, and made on first use.
  Tensor moment(Symbol name, double initial = 0);
};

/// Takes one parameter's step. `settings` names no arrays yet.
using UpdateRule = std::function<void(ParameterState& state, const kernels::Descent& settings)>;

/// `settings` with the parameter and a gradient, for the next launch.
kernels::Descent descend(const Tensor& parameter, const Tensor& gradient, kernels::Descent settings);

class DescentOptimizer : public Optimizer {
 public:
  /// Reads a group's settings once for all its parameters.
  using Prepare = UpdateRule (*)(const ParameterGroup&);

  DescentOptimizer(std::string_view type, Prepare prepare, const NamedArguments& arguments);

  std::string type_name() const override { return type_; }
  std::optional<Value> attribute(Symbol name) override;
  const Native* method(Symbol name) const override;
  std::vector<std::string> member_names() const override;
  void keep(Snapshot& snapshot) override;

  std::vector<Tensor> parameters() const override;
  std::vector<Tensor> moments() const override;
  std::optional<double> setting(const Tensor& parameter, Symbol name) const override;

  std::vector<ParameterGroup> groups() const;
  void add_group(const Dict& options);
  void step();
  /// In PyTorch's form, where a parameter is known by its position.
  Value state_dict() const;
  void load_state_dict(Dict& saved);

 private:
  /// Where a parameter is in `param_groups`.
  struct Place {
    std::size_t group, position;
  };

  std::optional<ParameterGroup> group_of(const Tensor& parameter) const;

  std::string type_;
  Symbol step_name_;
  Prepare prepare_;
  Value defaults_, groups_;
  std::unordered_map<const TensorImpl*, ParameterState> states_;
  /// As of the last step, since a config may edit the groups.
  std::unordered_map<const TensorImpl*, Place> places_;
};

// The other files of this folder.
void add_grad_scaler(Namespace& torch);
void add_schedulers(Namespace& schedulers);

}  // namespace culprit::engine
