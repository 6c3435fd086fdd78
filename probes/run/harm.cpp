#include "probes/run/harm.h"

#include <algorithm>
#include <cmath>

#include "engine/values/containers.h"
#include "probes/run/measure.h"

namespace culprit::probes {
namespace {

using namespace engine;

/// Whether infinities spoil this parameter or buffer, or nothing if no value can.
std::optional<bool> spoiled_by_infinities(const Tensor& state, const Masks& masks) {
  if (!state.is_floating()) return std::nullopt;
  // A buffer without a name was registered during the run, so it is not known to have been finite.
  if (state->name == Symbol()) return state->is_parameter;
  const auto mask = masks.find(state->name.id());
  if (mask == masks.end()) return true;
  return mask->second ? std::nullopt : std::optional(false);
}

}  // namespace

void HarmWatcher::on_module(Module& module, const Value& output) {
  if (run_.context().module_depth > 1) return;
  for_each_tensor(output, [&](const Tensor& tensor) { inspect(tensor, {"output", module.path, false}); });
}

void HarmWatcher::on_root(const Tensor& root) {
  inspect(root, {"loss", variable_holding(root).value_or(Symbol()), true, true});
}

void HarmWatcher::after_tick() {
  if (const Value* loss = assigned_loss()) {
    if (loss->is_tensor()) inspect(loss->tensor(), {"loss", kLoss, true, true});
    if (loss->is_number() && !std::isfinite(loss->number())) on_non_finite_number(loss->number());
  }
  run_.inventory().for_each_state([&](const Tensor& state) {
    if (state.buffer().scanned) return;
    state.buffer().scanned = state.fills_storage();
    if (const auto infinities = spoiled_by_infinities(state, masks_)) {
      inspect(state, {state->is_parameter ? "parameter" : "buffer", state->name, *infinities, true});
    }
  });
}

void HarmFlag::inspect(const Tensor& tensor, const Sink& sink) { scan(tensor, sink.infinities); }

bool HarmFlag::take() {
  const bool raised = run_.context().backend->take_non_finite_flag();
  return std::exchange(number_, false) || raised;
}

Masks find_masks(const Inventory& inventory) {
  Masks masks;
  inventory.for_each_state([&](const Tensor& state) {
    if (state->is_parameter || !has_non_finite(state)) return;
    const Location* writer = state.buffer().written_at.where;
    const bool is_loaded = writer != nullptr && writer->pointer.starts_with("/weights/");
    masks[state->name.id()] = !is_loaded && has_non_finite(state, false);
  });
  return masks;
}

std::vector<std::string> find_poisoned(const Inventory& inventory, const Masks& masks) {
  std::vector<std::string> names;
  inventory.for_each_state([&](const Tensor& state) {
    const auto infinities = spoiled_by_infinities(state, masks);
    if (!infinities || std::ranges::count(names, state->name.text()) > 0) return;
    if (has_non_finite(state, *infinities)) names.push_back(state->name.text());
  });
  return names;
}

}  // namespace culprit::probes
