#include "engine/run/inventory.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "engine/values/containers.h"
#include "engine/values/snapshot.h"
#include "engine/values/text.h"

namespace culprit::engine {
namespace {

using Named = std::vector<std::pair<std::string, Value>>;

/// The globals, and the items of those that are lists or dicts.
Named named_values(const Interpreter& interpreter) {
  Named values;
  for (const auto& [name, value] : interpreter.globals()) values.emplace_back(name.text(), value);
  for (const auto& [name, value] : interpreter.globals()) {
    for (const auto& [key, item] : items_of(value)) {
      if (item.is_tensor() || item.object() != nullptr)
        values.emplace_back(name.text() + "." + to_text(key), item);
    }
  }
  return values;
}

bool is_state(const Module::Member& member) {
  return member.role != Module::Role::Plain && member.value.is_tensor();
}

}  // namespace

void Inventory::add_schedule(Schedule& schedule, Symbol name) {
  const Symbol before = std::exchange(schedule.name, name);
  if (before == name) return;
  for (Schedule* part : schedule.parts()) add_schedule(*part, name);
  if (before == Symbol())
    schedules_.push_back(std::static_pointer_cast<Schedule>(schedule.shared_from_this()));
}

void Inventory::take(const Interpreter& interpreter) {
  const Named values = named_values(interpreter);
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> paths;
  for (const auto& [name, value] : values) {
    if (auto* root = value.object<Module>()) {
      // Also below a named one, where a layer may have been replaced since.
      const std::string& prefix = root->path == Symbol() ? name : root->path.text();
      for (auto& [path, module] : root->named_modules()) {
        if (module->path == Symbol())
          paths.emplace_back(path.empty() ? prefix : fmt::format("{}.{}", prefix, path), module);
      }
    } else if (auto* optimizer = value.object<Optimizer>();
               optimizer != nullptr && optimizer->name == Symbol()) {
      optimizer->name = name;
      optimizers_.push_back(std::static_pointer_cast<Optimizer>(optimizer->shared_from_this()));
    } else if (auto* schedule = value.object<Schedule>(); schedule != nullptr && schedule->name == Symbol()) {
      add_schedule(*schedule, name);
    }
  }
  auto shortest_first = paths;
  std::ranges::stable_sort(shortest_first, {},
                           [](const auto& entry) { return std::ranges::count(entry.first, '.'); });
  for (const auto& [path, module] : shortest_first) {
    if (module->path == Symbol()) module->path = path;
  }
  std::set<const Module*> listed;
  for (const auto& [path, module] : paths) {
    if (module->path.text() != path || !listed.insert(module.get()).second) continue;
    modules_.push_back(module);
    for (const Module::Member& member : module->members()) {
      if (!is_state(member) || member.value.tensor()->name != Symbol()) continue;
      member.value.tensor()->name = path + "." + member.name.text();
    }
  }
  for (const auto& [name, value] : values) {
    if (!value.is_tensor() || !value.tensor()->leaf_requires_grad || value.tensor()->name != Symbol())
      continue;
    if (!value.tensor()->is_parameter && value.tensor().buffer().written_at.when.phase >= 0) continue;
    value.tensor()->name = name;
    loose_parameters_.push_back(value.tensor());
  }
  for (const auto& module : modules_) {
    if (listed.contains(module.get())) take_unregistered(*module);
  }
}

void Inventory::take_unregistered(Module& module) {
  const auto take_one = [&](const std::string& name, const Tensor& parameter) {
    if (!parameter->is_parameter || parameter->name != Symbol()) return;
    parameter->name = name;
    loose_parameters_.push_back(parameter);
  };
  for (const Module::Member& member : module.members()) {
    if (member.role != Module::Role::Plain) continue;
    for (const auto& [key, item] : items_of(member.value)) {
      const std::string name = fmt::format("{}.{}[{}]", module.path.text(), member.name.text(), repr(key));
      if (item.is_tensor()) take_one(name, item.tensor());
      auto* layer = item.object<Module>();
      if (layer == nullptr) continue;
      const std::string prefix = name + ".";
      for (const auto& [path, parameter] : layer->named_parameters()) take_one(prefix + path, parameter);
    }
  }
}

const Optimizer* Inventory::optimizer_of(const Tensor& parameter) const {
  const auto holds = [&](const auto& optimizer) { return optimizer->setting(parameter, "lr").has_value(); };
  const auto holder = std::ranges::find_if(optimizers_, holds);
  return holder == optimizers_.end() ? nullptr : holder->get();
}

void Inventory::for_each_state(const std::function<void(const Tensor&)>& visit) const {
  for (const auto& module : modules_) {
    for (const Module::Member& member : module->members()) {
      if (is_state(member)) visit(member.value.tensor());
    }
  }
  std::ranges::for_each(loose_parameters_, visit);
}

void Inventory::keep(Snapshot& snapshot) {
  snapshot.keep(*this);
  for (const auto& module : modules_) snapshot.visit(module);
  for (const auto& optimizer : optimizers_) snapshot.visit(optimizer);
  for (const Tensor& parameter : loose_parameters_) snapshot.visit(parameter);
}

}  // namespace culprit::engine
