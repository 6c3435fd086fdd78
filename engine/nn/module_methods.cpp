// What a config can call on any module.
#include <fmt/ranges.h>

#include <sstream>
#include <unordered_set>

#include "engine/nn/module.h"
#include "engine/ops/nn/literals.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/observer.h"
#include "engine/values/containers.h"
#include "engine/values/nesting.h"

namespace culprit::engine {
namespace {

using Role = Module::Role;
using Named = std::vector<std::pair<std::string, Value>>;

Value handle(Module& module) { return module.shared_from_this(); }

template <class Item>
Named at_depth(const std::vector<std::pair<std::string, Item>>& items, bool recurse = true) {
  Named kept;
  for (const auto& [path, item] : items) {
    if (recurse || path.find('.') == std::string::npos) kept.emplace_back(path, item);
  }
  return kept;
}

Named children(Module& module) {
  Named found;
  std::unordered_set<const Object*> seen;
  for (const Module::Member& member : module.members()) {
    if (member.role != Role::Child || member.value.is_none()) continue;
    if (seen.insert(member.value.object()).second) found.emplace_back(member.name.text(), member.value);
  }
  return found;
}

Value without_names(const Named& items) {
  std::vector<Value> values;
  for (const auto& [_, value] : items) values.push_back(value);
  return make_list(std::move(values));
}

Value with_names(const Named& items, const std::string& prefix = "") {
  std::vector<Value> pairs;
  for (const auto& [path, value] : items) {
    const std::string_view dot = prefix.empty() || path.empty() ? "" : ".";
    pairs.push_back(make_tuple({fmt::format("{}{}{}", prefix, dot, path), value}));
  }
  return make_list(std::move(pairs));
}

Value apply(Module& module, Object& function) {
  const NestingGuard guard;
  for (const auto& [_, child] : children(module)) apply(*child.object<Module>(), function);
  function.call({{handle(module)}});
  return handle(module);
}

Value set_mode(Module& module, bool mode) {
  module.set_training(mode);
  return handle(module);
}

template <DType kType>
Value convert(Module& module) {
  convert_floats(module, kType);
  return handle(module);
}

/// Devices and memory formats change nothing.
Value move_to(Module& module, const Value& targets, const Value& /*device*/, std::optional<DType> dtype,
              const Value& /*non_blocking*/, const Value& /*memory_format*/) {
  for (const Value& target : targets.elements()) {
    if (const auto* given = target.get_if<DType>()) dtype = *given;
    if (target.is_tensor()) dtype = target.tensor().dtype();
  }
  if (!dtype) return handle(module);
  if (!kernels::is_floating(*dtype)) {
    refuse("nn.Module.to only accepts floating point or complex dtypes, but got desired dtype=torch.{}",
           *dtype);
  }
  convert_floats(module, *dtype);
  return handle(module);
}

void register_member(Module& module, const std::string& name, const Value& value, Role role) {
  if (name.empty() || name.find('.') != std::string::npos) {
    refuse("a member's name can't be empty or contain \".\", but got \"{}\"", name);
  }
  const auto stored_as = [](Role kind) { return kind == Role::TransientBuffer ? Role::Buffer : kind; };
  const Module::Member* existing = module.find_member(name);
  if (existing != nullptr && stored_as(existing->role) != stored_as(role)) {
    refuse("attribute '{}' already exists", name);
  }
  if (!value.is_none()) {
    if (role == Role::Child && value.object<Module>() == nullptr) wrong_type("a Module", value);
    if (role != Role::Child && !value.is_tensor()) wrong_type("a Tensor", value);
    if (role == Role::Parameter && !value.tensor()->is_parameter) wrong_type("a Parameter", value);
  }
  module.add(name, value, role);
}

void add_module(Module& module, const std::string& name, const Value& child) {
  register_member(module, name, child, Role::Child);
}

Value lookup(const Module& root, const std::string& path, std::initializer_list<Role> roles,
             std::string_view kind) {
  const Module* owner = &root;
  const Module::Member* member = nullptr;
  std::istringstream names(path);
  for (std::string name; std::getline(names, name, '.');) {
    member = owner != nullptr ? owner->find_member(name) : nullptr;
    owner = member != nullptr ? member->value.object<Module>() : nullptr;
  }
  if (member == nullptr || std::ranges::count(roles, member->role) == 0)
    refuse("`{}` is not {} of this module", path, kind);
  return member->value;
}

Value state_dict(Module& module) {
  auto state = std::make_shared<Dict>();
  for (const auto& [key, tensor] : module.state_dict()) {
    const Tensor detached = tensor.detach();
    detached->name = tensor->name;
    state->set_item(key, detached);
  }
  return state;
}

Value load_state_dict(Module& module, Dict& state, bool strict) {
  const auto own = module.state_dict();
  const auto refuse_load = [&](const std::string& message) {
    LoadError error(message);
    for (const auto& [key, tensor] : own) error.own.emplace_back(key, tensor.shape());
    for (const auto& [key, value] : state.entries())
      error.given.emplace_back(from_value<std::string>(key),
                               value.is_tensor() ? value.tensor().shape() : Dims());
    throw error;
  };
  std::vector<std::string> missing, unexpected;
  std::unordered_set<std::string_view> own_keys;
  for (const auto& [key, tensor] : own) {
    own_keys.insert(key);
    const Value* given = state.find(key);
    if (given == nullptr) {
      missing.push_back(key);
    } else if (given->tensor().shape() != tensor.shape()) {
      refuse_load(fmt::format(
          "size mismatch for {}: copying a param with shape {} from checkpoint, the shape in current model "
          "is {}",
          key, given->tensor().shape(), tensor.shape()));
    }
  }
  for (const auto& [key, _] : state.entries()) {
    const std::string& text = from_value<std::string>(key);
    if (!own_keys.contains(text)) unexpected.push_back(text);
  }
  if (strict && !(missing.empty() && unexpected.empty())) {
    refuse_load(fmt::format("Error(s) in loading state_dict for {}: missing keys {}, unexpected keys {}",
                            module.type_name(), missing, unexpected));
  }
  const NoGrad no_grad;
  for (const auto& [key, tensor] : own) {
    if (const Value* given = state.find(key)) "copy_"_op(tensor, *given);
  }
  context().notify(&Observer::on_load, module, state);
  return make_tuple(
      {make_list({missing.begin(), missing.end()}), make_list({unexpected.begin(), unexpected.end()})},
      {"missing_keys", "unexpected_keys"});
}

Value call_forward(Module& module, const Value& positional, Dict& keywords) {
  Arguments arguments{positional.elements()};
  for (const auto& [name, value] : keywords.entries()) arguments.keywords.emplace_back(*name.text(), value);
  return module.call(std::move(arguments));
}

}  // namespace

const Methods& module_methods() {
  static const Methods methods{
      {"forward(self, *args, **kwargs)", call_forward},
      {"train(self, mode=True)", set_mode},
      {"eval(self)", [](Module& self) { return set_mode(self, false); }},
      {"apply(self, fn)", apply},

      {"parameters(self, recurse=True)",
       [](Module& self, bool recurse) { return without_names(at_depth(self.named_parameters(), recurse)); }},
      {"buffers(self, recurse=True)",
       [](Module& self, bool recurse) { return without_names(at_depth(self.named_buffers(), recurse)); }},
      {"named_parameters(self, prefix='', recurse=True, ...)",
       [](Module& self, const std::string& prefix, bool recurse) {
         return with_names(at_depth(self.named_parameters(), recurse), prefix);
       }},
      {"named_buffers(self, prefix='', recurse=True, ...)",
       [](Module& self, const std::string& prefix, bool recurse) {
         return with_names(at_depth(self.named_buffers(), recurse), prefix);
       }},
      {"modules(self, ...)", [](Module& self) { return without_names(at_depth(self.named_modules())); }},
      {"named_modules(self, ..., prefix='')",
       [](Module& self, const std::string& prefix) {
         return with_names(at_depth(self.named_modules()), prefix);
       }},
      {"children(self)", [](Module& self) { return without_names(children(self)); }},
      {"named_children(self)", [](Module& self) { return with_names(children(self)); }},
      {"get_submodule(self, target)",
       [](Module& self, const std::string& path) {
         return path.empty() ? handle(self) : lookup(self, path, {Role::Child}, "a submodule");
       }},
      {"get_parameter(self, target)",
       [](Module& self, const std::string& path) {
         return lookup(self, path, {Role::Parameter}, "a parameter");
       }},
      {"get_buffer(self, target)",
       [](Module& self, const std::string& path) {
         return lookup(self, path, {Role::Buffer, Role::TransientBuffer}, "a buffer");
       }},

      {"add_module(self, name, module)", add_module},
      {"register_module(self, name, module)", add_module},
      {"register_parameter(self, name, param)",
       [](Module& self, const std::string& name, const Value& parameter) {
         register_member(self, name, parameter, Role::Parameter);
       }},
      {"register_buffer(self, name, tensor, persistent=True)",
       [](Module& self, const std::string& name, const Value& tensor, bool persistent) {
         register_member(self, name, tensor, persistent ? Role::Buffer : Role::TransientBuffer);
       }},
      {"state_dict(self, ...)", state_dict},
      {"load_state_dict(self, state_dict, strict=True, ...)", load_state_dict},

      {"zero_grad(self, set_to_none=True)",
       [](Module& self, bool set_to_none) {
         for (const auto& [_, parameter] : self.named_parameters()) clear_gradient(parameter, set_to_none);
         context().notify(&Observer::on_zero_grad);
       }},
      {"requires_grad_(self, requires_grad=True)",
       [](Module& self, bool wanted) {
         for (const auto& [_, parameter] : self.named_parameters()) "requires_grad_"_op(parameter, wanted);
         return handle(self);
       }},

      {"to(self, *args, device=None, dtype=None, non_blocking=False, memory_format=None)", move_to},
      {"cuda(self, device=None)", [](Module& self, const Value& /*device*/) { return handle(self); }},
      {"cpu(self)", handle},
      {"half(self)", convert<DType::Float16>},
      {"bfloat16(self)", convert<DType::BFloat16>},
      {"float(self)", convert<DType::Float32>},
      {"double(self)", convert<DType::Float64>},
  };
  return methods;
}

}  // namespace culprit::engine
