#include "engine/nn/module.h"

#include <unordered_set>

#include "engine/autograd/in_place.h"
#include "engine/ops/nn/literals.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/observer.h"
#include "engine/values/nesting.h"
#include "engine/values/snapshot.h"

namespace culprit::engine {
namespace {

using Role = Module::Role;
using NamedModules = std::vector<std::pair<std::string, std::shared_ptr<Module>>>;
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

std::string dotted(const std::string& prefix, Symbol name) {
  return prefix.empty() ? name.text() : prefix + "." + name.text();
}

/// Parents first. Without `seen`, a module that has several paths is listed under each.
void collect_modules(Module& module, const std::string& path, std::unordered_set<const Module*>* seen,
                     NamedModules& found) {
  const NestingGuard guard;
  if (seen != nullptr && !seen->insert(&module).second) return;
  found.emplace_back(path, std::static_pointer_cast<Module>(module.shared_from_this()));
  for (const Module::Member& member : module.members()) {
    if (member.role != Role::Child || member.value.is_none()) continue;
    collect_modules(*member.value.object<Module>(), dotted(path, member.name), seen, found);
  }
}

NamedTensors distinct_tensors(const NamedModules& modules, std::initializer_list<Role> roles) {
  NamedTensors found;
  std::unordered_set<const TensorImpl*> seen;
  for (const auto& [path, module] : modules) {
    for (const Module::Member& member : module->members()) {
      if (!member.value.is_tensor() || std::ranges::count(roles, member.role) == 0) continue;
      const Tensor& tensor = member.value.tensor();
      if (seen.insert(tensor.impl().get()).second) found.emplace_back(dotted(path, member.name), tensor);
    }
  }
  return found;
}

Role role_of_assignment(Symbol name, const Value& value, Role previous) {
  if (value.is_tensor() && value.tensor()->is_parameter) return Role::Parameter;
  if (value.object<Module>() != nullptr && previous != Role::Parameter) return Role::Child;
  const auto expect = [&](bool fits, std::string_view kind, std::string_view type) {
    if (fits || value.is_none()) return;
    refuse("cannot assign '{}' as {} '{}' ({} or None expected)", value.type_name(), kind, name.text(), type);
  };
  expect(previous != Role::Parameter, "parameter", "torch.nn.Parameter");
  expect(previous != Role::Child, "child module", "torch.nn.Module");
  expect(previous == Role::Plain || value.is_tensor(), "buffer", "torch.Tensor");
  return previous;
}

}  // namespace

Module::Module(std::string type) : created_at(context().site), type_(std::move(type)) {}

const Value* Module::find(Symbol name) const {
  const Member* member = find_member(name);
  return member != nullptr ? &member->value : nullptr;
}

const Module::Member* Module::find_member(Symbol name) const {
  const auto place = index_.by_name.find(name.id());
  return place == index_.by_name.end() ? nullptr : &members_[place->second];
}

std::span<const std::size_t> Module::places_of(Role role) const {
  const auto places = index_.by_role.find(role);
  return places == index_.by_role.end() ? std::span<const std::size_t>() : places->second;
}

void Module::index_member(std::size_t place) {
  index_.by_name[members_[place].name.id()] = place;
  index_.by_role[members_[place].role].push_back(place);
}

void Module::index_all() {
  index_ = {};
  for (std::size_t place = 0; place < members_.size(); ++place) index_member(place);
}

void Module::add(Symbol name, Value value, Role role) {
  if (role == Role::Child && !value.is_none()) {
    for (const auto& [_, below] : from_value<Module>(value).named_modules()) {
      if (below.get() == this) refuse("cannot add '{}': a module cannot contain itself", name.text());
    }
  }
  const auto place = index_.by_name.find(name.id());
  if (place == index_.by_name.end()) {
    members_.push_back({name, std::move(value), role});
    index_member(members_.size() - 1);
    return;
  }
  Member& member = members_[place->second];
  // A buffer that a step rebinds keeps its name in reports.
  if (role != Role::Plain && value.is_tensor() && member.value.is_tensor() &&
      value.tensor()->name == ""_name) {
    value.tensor()->name = member.value.tensor()->name;
  }
  member.value = std::move(value);
  if (std::exchange(member.role, role) != role) index_all();
}

void Module::remove(Symbol name) {
  std::erase_if(members_, [&](const Member& member) { return member.name == name; });
  index_all();
}

void Module::remove_all(Role role) {
  std::erase_if(members_, [&](const Member& member) { return member.role == role; });
  index_all();
}

std::optional<Value> Module::attribute(Symbol name) {
  if (const Value* value = find(name)) return *value;
  if (name == "training"_name) return Value(training);
  return std::nullopt;
}

void Module::set_attribute(Symbol name, const Value& value) {
  if (name == "training"_name) {
    if (std::exchange(training, value.truth()) == value.truth()) return;
    mode_set_at = context().site;
    mode_set_on = path;
    return;
  }
  const Member* member = find_member(name);
  add(name, value, role_of_assignment(name, value, member != nullptr ? member->role : Role::Plain));
}

const Native* Module::method(Symbol name) const { return module_methods().find(name); }

std::vector<std::string> Module::member_names() const {
  std::vector<std::string> names = module_methods().names();
  names.emplace_back("training");
  for (const Member& member : members_) names.push_back(member.name.text());
  return names;
}

Value Module::call(Arguments arguments) {
  const NestingGuard guard;
  Context& run = context();
  // A module that is made in a step has no path, and counts as part of its caller.
  const Scoped named(run.site.module, path == ""_name ? run.site.module : path);
  const Scoped deeper(run.module_depth, run.module_depth + 1);
  for (const auto& [name, compute] : computed_members) add(name, compute(*this), Role::Plain);
  Value output = forward(std::move(arguments));
  // No graph may stay behind in the module, where it would keep snapshots from being taken.
  for (const auto& [name, _] : computed_members) add(name, find(name)->tensor().detach(), Role::Plain);
  run.notify(&Observer::on_module, *this, output);
  return output;
}

void Module::keep(Snapshot& snapshot) {
  snapshot.keep(members_);
  snapshot.keep(index_);
  snapshot.keep(computed_members);
  snapshot.keep(training);
  snapshot.keep(mode_set_at);
  snapshot.keep(mode_set_on);
  for (const Member& member : members_) snapshot.visit(member.value);
}

NamedModules Module::named_modules() {
  NamedModules found;
  std::unordered_set<const Module*> seen;
  collect_modules(*this, "", &seen, found);
  return found;
}

NamedTensors Module::named_parameters() { return distinct_tensors(named_modules(), {Role::Parameter}); }

NamedTensors Module::named_buffers() {
  return distinct_tensors(named_modules(), {Role::Buffer, Role::TransientBuffer});
}

NamedTensors Module::state_dict() {
  NamedModules modules;
  collect_modules(*this, "", nullptr, modules);
  NamedTensors state;
  for (const auto& [prefix, module] : modules) {
    for (const Role role : {Role::Parameter, Role::Buffer}) {
      for (const Member& member : module->members_) {
        if (member.role != role || !member.value.is_tensor()) continue;
        state.emplace_back(dotted(prefix, member.name), member.value.tensor());
      }
    }
  }
  return state;
}

void Module::set_training(bool mode) {
  for (const auto& [_, module] : named_modules()) {
    if (std::exchange(module->training, mode) == mode) continue;
    module->mode_set_at = context().site;
    module->mode_set_on = path;
  }
}

void convert_floats(Module& module, DType dtype) {
  const auto differs = [&](const Tensor& tensor) {
    return tensor && tensor.is_floating() && tensor.dtype() != dtype;
  };
  for (const auto& [_, part] : module.named_modules()) {
    for (const auto& [name, value, role] : std::vector(part->members())) {
      if (role == Role::Plain || !value.is_tensor() || !differs(value.tensor())) continue;
      const Tensor& tensor = value.tensor();
      if (role != Role::Parameter) {
        part->add(name, copy_of(tensor, dtype), role);
        continue;
      }
      // A parameter keeps its identity, because an optimizer may hold it already.
      set_data(tensor, copy_of(tensor, dtype));
      if (differs(tensor->grad)) tensor->grad = copy_of(tensor->grad, dtype);
    }
  }
}

Tensor make_parameter(const Tensor& values, bool requires_grad) {
  if (requires_grad && !values.is_floating()) {
    refuse("Only Tensors of floating point and complex dtype can require gradients");
  }
  Tensor parameter = values.detach();
  parameter->is_parameter = true;
  parameter->leaf_requires_grad = requires_grad;
  return parameter;
}

void clear_gradient(const Tensor& parameter, bool set_to_none) {
  if (set_to_none) {
    parameter->grad = Tensor();
  } else if (parameter->grad) {
    const Scoped named(context().site.op, "zero_"_name);
    fill_values(parameter->grad, 0);
    note_write(parameter->grad);
  }
}

}  // namespace culprit::engine
