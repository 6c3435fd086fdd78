#include "probes/hosts/engine/sinks.h"

#include <algorithm>
#include <cmath>

#include "engine/ops/op.h"
#include "engine/values/containers.h"
#include "probes/hosts/engine/measure.h"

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

void SinkWatcher::before_tick() {
  LossWatcher::before_tick();
  tick_ = {};
}

void SinkWatcher::on_loss_scaled(const Tensor& loss, const Tensor& scaled) {
  LossWatcher::on_loss_scaled(loss, scaled);
  tick_.scaled_loss = true;
}

void SinkWatcher::on_op(const engine::Op& op, std::span<const Value> arguments, const Value& /*result*/) {
  // Scaled gradients overflow by design, and the scaler sees to that.
  if (!tick_.ran_backward || tick_.updated || tick_.scaled_loss || run_.context().op_depth > 1) return;
  if (op_named(op.name.text()).has(kInspects) && arguments[0].is_tensor())
    on_inspected(arguments[0].tensor());
}

void SinkWatcher::on_update(Optimizer& /*optimizer*/, const Tensor& /*parameter*/) { tick_.updated = true; }

void SinkWatcher::on_module(Module& module, const Value& output) {
  if (run_.context().module_depth > 1) return;
  for_each_tensor(output, [&](const Tensor& tensor) {
    inspect(tensor, {NanTrace::Sink::Output, module.path, false});
  });
}

void SinkWatcher::on_root(const Tensor& root) {
  tick_.ran_backward = true;
  inspect(root, {NanTrace::Sink::Loss, variable_holding(root).value_or(Symbol()), true, true});
}

void SinkWatcher::after_tick() {
  if (const Value* loss = assigned_loss()) {
    if (loss->is_tensor()) inspect(loss->tensor(), {NanTrace::Sink::Loss, kLoss, true, true});
    if (loss->is_number() && !std::isfinite(loss->number())) on_non_finite_number();
  }
  run_.inventory().for_each_state([&](const Tensor& state) {
    if (!needs_scan(state.buffer().written_at)) return;
    if (const auto infinities = spoiled_by_infinities(state, masks_)) {
      inspect(state, {state->is_parameter ? NanTrace::Sink::Parameter : NanTrace::Sink::Buffer, state->name,
                      *infinities, true});
    }
  });
}

void SinkFlag::inspect(const Tensor& tensor, const Sink& sink) { scan(tensor, sink.infinities); }

void SinkFlag::on_inspected(const Tensor& value) {
  was_raised_ |= run_.context().backend->take_non_finite_flag();
  if (saw_bad_gradient_ || !has_non_finite(value)) return;
  run_.inventory().for_each_state(
      [&](const Tensor& state) { saw_bad_gradient_ |= state->grad && has_non_finite(state->grad); });
}

bool SinkFlag::needs_scan(const engine::ConfigSite& last_write) const {
  return last_write.when.tick == run_.context().site.when.tick && last_write.pass != engine::Pass::Update;
}

bool SinkFlag::take() {
  const bool is_raised = run_.context().backend->take_non_finite_flag();
  // A loop that updates after such a look has mended the gradients, or the optimizer raises the flag.
  const bool skipped_for_gradient = std::exchange(saw_bad_gradient_, false) && !tick_.updated;
  return std::exchange(was_raised_, false) || is_raised || skipped_for_gradient;
}

bool is_loaded(const engine::ConfigSite& write) {
  return write.where != nullptr && write.where->pointer.starts_with("/weights/");
}

Masks find_masks(const Inventory& inventory) {
  Masks masks;
  inventory.for_each_state([&](const Tensor& state) {
    if (state->is_parameter || !has_non_finite(state)) return;
    masks[state->name.id()] = !is_loaded(state.buffer().written_at) && has_non_finite(state, false);
  });
  // A layer's running statistics are no masks, whatever a file has put there.
  for (const auto& module : inventory.modules()) {
    if (module->find("track_running_stats") == nullptr) continue;
    for (const auto& [path, statistic] : module->named_buffers()) masks.erase(statistic->name.id());
  }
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
