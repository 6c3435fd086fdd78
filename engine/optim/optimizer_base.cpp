#include "engine/optim/optimizer_base.h"

#include "engine/autograd/in_place.h"
#include "engine/nn/module.h"
#include "engine/ops/nn/literals.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"
#include "engine/tensor/observer.h"
#include "engine/values/snapshot.h"

namespace culprit::engine {
namespace {

/// Also takes the pairs of `named_parameters()`.
Tensor optimizable(const Value& item) {
  const auto* named = item.object<Sequence>();
  const Value& value =
      named != nullptr && named->items.size() == 2 && named->items[0].text() ? named->items[1] : item;
  if (!value.is_tensor())
    refuse("optimizer can only optimize Tensors, but one of the params is {}", value.type_name());
  const Tensor& tensor = value.tensor();
  if (tensor.requires_grad() && !tensor->leaf_requires_grad && !tensor->retains_grad)
    refuse("can't optimize a non-leaf Tensor");
  return tensor;
}

void check_defaults(const ParameterGroup& defaults) {
  for (const std::string_view key : {"lr", "eps", "weight_decay", "momentum", "alpha", "rho", "lr_decay",
                                     "initial_accumulator_value", "momentum_decay"}) {
    const Value* value = defaults.find(key);
    if (value != nullptr && !(value->number() >= 0)) refuse("Invalid {} value: {}", key, value->number());
  }
  if (defaults.find("betas") != nullptr) {
    const auto [first, second] = defaults.betas();
    if (std::min(first, second) < 0 || std::max(first, second) >= 1)
      refuse("Invalid beta parameters: ({}, {})", first, second);
  }
  if (defaults.flag("nesterov") && (!defaults.flag("momentum") || defaults.flag("dampening"))) {
    refuse("Nesterov momentum requires a momentum and zero dampening");
  }
  if (defaults.flag("fused") && defaults.flag("foreach"))
    refuse("`fused` and `foreach` cannot be `True` together.");
}

/// The kernels trust this, and `.data = ...` or `.half()` can break it.
void check_alike(const Tensor& parameter, const Tensor& companion) {
  if (companion.shape() == parameter.shape() && companion.dtype() == parameter.dtype()) return;
  refuse("a parameter is {} {}, but its gradient or the optimizer's state is {} {}", parameter.dtype(),
         parameter.shape(), companion.dtype(), companion.shape());
}

Value saved_form(const ParameterState& state) {
  std::vector<std::pair<Value, Value>> entries{{"step", state.steps}};
  if (state.product != 1) entries.emplace_back("mu_product", state.product);
  for (const auto& [name, moment] : state.moments) entries.emplace_back(name.text(), moment);
  return make_dict(entries);
}

ParameterState restored(const Tensor& parameter, const Dict& saved) {
  ParameterState state{parameter};
  for (const auto& [key, value] : saved.entries()) {
    const std::string& name = from_value<std::string>(key);
    if (name == "step") {
      state.steps = static_cast<std::int64_t>(value.number());
    } else if (name == "mu_product") {
      state.product = value.number();
    } else {
      state.moments.emplace_back(name, copy_of(value.tensor(), parameter.dtype()));
    }
  }
  return state;
}

Value step_with(DescentOptimizer& optimizer, const Value& closure) {
  Value loss;
  if (!closure.is_none()) {
    const Scoped with_grad(context().modes.grad, true);
    loss = from_value<Object>(closure).call({});
  }
  optimizer.step();
  return loss;
}

const Methods& optimizer_methods() {
  static const Methods methods{
      {"step(self, closure=None)", step_with},
      {"zero_grad(self, set_to_none=True)",
       [](DescentOptimizer& self, bool set_to_none) {
         for (const Tensor& parameter : self.parameters()) clear_gradient(parameter, set_to_none);
         context().notify(&Observer::on_zero_grad);
       }},
      {"state_dict(self)", [](DescentOptimizer& self) { return self.state_dict(); }},
      {"load_state_dict(self, state_dict)",
       [](DescentOptimizer& self, Dict& saved) { self.load_state_dict(saved); }},
      {"add_param_group(self, param_group)",
       [](DescentOptimizer& self, const Dict& options) { self.add_group(options); }},
  };
  return methods;
}

}  // namespace

const Value* ParameterGroup::find(std::string_view key) const {
  for (const auto& [name, value] : dict_->entries()) {
    if (name.text() != nullptr && *name.text() == key) return &value;
  }
  return nullptr;
}

const Value& ParameterGroup::operator[](std::string_view key) const {
  const Value* value = find(key);
  if (value == nullptr) refuse("KeyError: the parameter group has no '{}'", key);
  return *value;
}

std::pair<double, double> ParameterGroup::betas() const {
  const std::vector<double> pair = from_value<std::vector<double>>((*this)["betas"]);
  if (pair.size() != 2) refuse("betas must be two numbers, but has {}", pair.size());
  return {pair[0], pair[1]};
}

Tensor ParameterState::moment(Symbol name, double initial) {
  const auto found = std::ranges::find(moments, name, &std::pair<Symbol, Tensor>::first);
  if (found != moments.end()) return found->second;
  return moments.emplace_back(name, Tensor::full(parameter.shape(), initial, parameter.dtype())).second;
}

kernels::Descent descend(const Tensor& parameter, const Tensor& gradient, kernels::Descent settings) {
  settings.parameter = update(parameter);
  settings.gradient = read(gradient);
  return settings;
}

DescentOptimizer::DescentOptimizer(std::string_view type, Prepare prepare, const NamedArguments& arguments)
    : type_(type),
      step_name_(type_ + ".step"),
      prepare_(prepare),
      defaults_(std::make_shared<Dict>()),
      groups_(make_list({})) {
  created_at = context().site;
  for (const auto& [key, value] : arguments) {
    if (!constructor_parameters.empty()) defaults_.object()->set_item(key.text(), value);
    constructor_parameters.push_back(key);
  }
  check_defaults(ParameterGroup(defaults_));

  const Value& given = arguments.front().second;
  if (given.is_tensor() || (given.object<Module>() != nullptr && given.type_name() != "ParameterList")) {
    refuse("params argument given to the optimizer should be an iterable of Tensors or dicts, but got {}",
           given.type_name());
  }
  const std::vector<Value> items = given.elements();
  if (items.empty()) refuse("optimizer got an empty parameter list");
  if (items.front().object<Dict>() != nullptr) {
    for (const Value& options : items) add_group(from_value<Dict>(options));
    return;
  }
  Dict only;
  only.set_item("params", make_list(items));
  add_group(only);
}

void DescentOptimizer::add_group(const Dict& options) {
  const Value dict = std::make_shared<Dict>(options);
  const ParameterGroup group(dict);
  std::vector<Value>& groups = groups_.object<Sequence>()->items;
  std::vector<Value> members =
      group["params"].is_tensor() ? std::vector{group["params"]} : group["params"].elements();
  for (std::size_t position = 0; position < members.size(); ++position) {
    members[position] = optimizable(members[position]);
    const Tensor& parameter = members[position].tensor();
    if (group_of(parameter)) refuse("some parameters appear in more than one parameter group");
    places_[parameter.impl().get()] = {groups.size(), position};
  }
  group.set("params", make_list(std::move(members)));
  for (const auto& [key, value] : from_value<Dict>(defaults_).entries()) {
    if (dict.object<Dict>()->find(key) == nullptr) dict.object()->set_item(key, value);
  }
  groups.push_back(dict);
}

std::vector<ParameterGroup> DescentOptimizer::groups() const {
  const std::vector<Value>& dicts = groups_.object<Sequence>()->items;
  return {dicts.begin(), dicts.end()};
}

std::vector<Tensor> DescentOptimizer::parameters() const {
  std::vector<Tensor> all;
  for (const ParameterGroup& group : groups()) {
    for (const Value& parameter : group["params"].elements()) all.push_back(parameter.tensor());
  }
  return all;
}

std::vector<Tensor> DescentOptimizer::moments() const {
  std::vector<Tensor> all;
  for (const auto& [parameter, state] : states_) {
    for (const auto& [name, moment] : state.moments) all.push_back(moment);
  }
  return all;
}

std::optional<ParameterGroup> DescentOptimizer::group_of(const Tensor& parameter) const {
  const auto place = places_.find(parameter.impl().get());
  const std::vector<Value>& groups = groups_.object<Sequence>()->items;
  if (place == places_.end() || place->second.group >= groups.size()) return std::nullopt;
  const ParameterGroup group(groups[place->second.group]);
  const auto* members = group["params"].object<Sequence>();
  const std::size_t position = place->second.position;
  const bool is_there =
      members != nullptr && position < members->items.size() && members->items[position].is(parameter);
  return is_there ? std::optional(group) : std::nullopt;
}

std::optional<double> DescentOptimizer::setting(const Tensor& parameter, Symbol name) const {
  const std::optional<ParameterGroup> group = group_of(parameter);
  const Value* value = group ? group->find(name.text()) : nullptr;
  return value != nullptr && value->is_number() ? std::optional(value->number()) : std::nullopt;
}

void DescentOptimizer::step() {
  Context& run = context();
  const Scoped named(run.site.op, step_name_);
  const Scoped updating(run.site.pass, Pass::Update);
  const NoGrad no_grad;
  Place place{};
  for (const ParameterGroup& group : groups()) {
    const UpdateRule rule = prepare_(group);
    const kernels::Descent settings{.learning_rate = group.number("lr"),
                                    .weight_decay = group.number("weight_decay"),
                                    .maximize = group.flag("maximize")};
    const Writer writer = group.flag("fused") ? Writer::FusedOptimizer : Writer::Optimizer;
    run.notify(&Observer::on_group, settings.learning_rate);
    for (const Value& member : group["params"].elements()) {
      const Tensor& parameter = member.tensor();
      places_[parameter.impl().get()] = place;
      ++place.position;
      if (!parameter->grad) continue;
      ParameterState& state = states_[parameter.impl().get()];
      state.parameter = parameter;
      ++state.steps;
      check_alike(parameter, parameter->grad);
      for (const auto& [_, moment] : state.moments) check_alike(parameter, moment);

      run.notify(&Observer::on_update, *this, parameter);
      rule(state, settings);
      note_write(parameter, writer);
    }
    place = {place.group + 1, 0};
  }
  run.notify(&Observer::on_step, *this);
}

Value DescentOptimizer::state_dict() const {
  std::vector<std::pair<Value, Value>> states;
  std::vector<Value> saved_groups;
  std::int64_t position = 0;
  for (const Value& dict : groups_.elements()) {
    std::vector<Value> positions;
    for (const Value& parameter : ParameterGroup(dict)["params"].elements()) {
      const auto state = states_.find(parameter.tensor().impl().get());
      if (state != states_.end()) states.emplace_back(position, saved_form(state->second));
      positions.emplace_back(position++);
    }
    saved_groups.push_back(make_dict(from_value<Dict>(dict).entries()));
    ParameterGroup(saved_groups.back()).set("params", make_list(std::move(positions)));
  }
  return make_dict({{"state", make_dict(states)}, {"param_groups", make_list(std::move(saved_groups))}});
}

void DescentOptimizer::load_state_dict(Dict& saved) {
  const std::vector<Value> saved_groups = saved.item("param_groups").elements();
  const std::vector<ParameterGroup> own = groups();
  const auto size = [](const ParameterGroup& group) { return group["params"].elements().size(); };
  if (!std::ranges::equal(
          saved_groups, own, {}, [&](const Value& dict) { return size(ParameterGroup(dict)); }, size)) {
    refuse("loaded state dict has parameter groups that don't match the sizes of the optimizer's groups");
  }
  const std::vector<Tensor> all = parameters();
  const Value states = saved.item("state");
  decltype(states_) loaded;
  for (std::size_t position = 0; position < all.size(); ++position) {
    const Value* state = from_value<Dict>(states).find(position);
    if (state != nullptr)
      loaded[all[position].impl().get()] = restored(all[position], from_value<Dict>(*state));
  }
  states_ = std::move(loaded);
  for (std::size_t i = 0; i < own.size(); ++i) {
    for (const auto& [key, value] : from_value<Dict>(saved_groups[i]).entries()) {
      if (from_value<std::string>(key) != "params") own[i].set(*key.text(), value);
    }
  }
}

std::optional<Value> DescentOptimizer::attribute(Symbol name) {
  if (name == "param_groups"_name) return groups_;
  if (name == "defaults"_name) return defaults_;
  return std::nullopt;
}

const Native* DescentOptimizer::method(Symbol name) const { return optimizer_methods().find(name); }

std::vector<std::string> DescentOptimizer::member_names() const {
  std::vector<std::string> names = optimizer_methods().names();
  names.insert(names.end(), {"param_groups", "defaults"});
  return names;
}

void DescentOptimizer::keep(Snapshot& snapshot) {
  snapshot.visit(defaults_);
  snapshot.visit(groups_);
  snapshot.keep(states_);
  snapshot.keep(places_);
  for (const auto& [_, state] : states_) {
    for (const auto& [name, moment] : state.moments) snapshot.visit(moment);
  }
}

}  // namespace culprit::engine
