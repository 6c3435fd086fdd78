// The events of a healthy run.
#include <algorithm>

#include "engine/autograd/node.h"
#include "engine/ops/op.h"
#include "engine/values/containers.h"
#include "probes/hosts/engine/engine_host.h"

namespace culprit::probes {
namespace {

using engine::Tensor;
using engine::Value;

TensorInfo info_of(const Tensor& tensor) {
  const bool is_leaf = (tensor->base ? tensor->base : tensor)->leaf_requires_grad;
  return {.last_write = &tensor->storage->observer_note,
          .storage = tensor->storage.get(),
          .shape = {tensor.shape().begin(), tensor.shape().end()},
          .is_floating = tensor.is_floating(),
          .needs_gradient = tensor.requires_grad(),
          .is_parameter = is_leaf,
          .element_size = static_cast<std::uint8_t>(kernels::size_of(tensor.dtype())),
          .strides = {tensor.strides().begin(), tensor.strides().end()},
          .offset = tensor.offset(),
          .is_leaf = is_leaf};
}

void add_infos(const Value& value, std::vector<TensorInfo>& infos) {
  if (value.is_tensor()) {
    infos.push_back(info_of(value.tensor()));
  } else if (value.object() != nullptr) {
    engine::for_each_tensor(value, [&](const Tensor& tensor) { infos.push_back(info_of(tensor)); });
  }
}

std::optional<double> scalar_in(const Op& op, std::span<const Value> arguments) {
  if (op.domain == Domain::Power && arguments[1].is_number()) return arguments[1].number();
  if (!op.has(kAdds | kMultiplies | kDivides)) return std::nullopt;
  if (arguments[1].is_number()) return arguments[1].number();
  return arguments[0].is_number() && !op.has(kDivides) ? std::optional(arguments[0].number()) : std::nullopt;
}

Mode mode_in(const Op& op, const engine::Signature& signature, std::span<const Value> arguments) {
  return mode_of(op, [&](std::string_view name) -> std::optional<double> {
    const std::optional<std::size_t> place = signature.index_of(name);
    if (!place || arguments[*place].is_none()) return std::nullopt;
    return arguments[*place].is_tensor() ? 1 : arguments[*place].number();
  });
}

void read_axes(const engine::Signature& signature, std::span<const Value> arguments,
               std::vector<std::int64_t>& axes) {
  static const engine::Symbol dim("dim");
  axes.clear();
  const std::optional<std::size_t> place = signature.index_of(dim);
  if (!place) return;
  if (arguments[*place].is_integer()) axes.push_back(arguments[*place].integer());
  for (const auto& [index, axis] : engine::items_of(arguments[*place])) {
    if (axis.is_integer()) axes.push_back(axis.integer());
  }
}

void record_birth(EngineHost& host, const Tensor& parameter) {
  CallSite site = host.sites(parameter.buffer().written_at);
  site.marks |= kConstructing;
  host.debugger.history.record(info_of(parameter), Change::Made, site);
}

}  // namespace

WriteId EngineHost::last_write(const Tensor& tensor) {
  const TensorInfo info = info_of(tensor);
  if (info.write() == kNoWrite) debugger.history.record(info, Change::Found, here());
  return info.write();
}

void EngineHost::before_tick() {
  is_in_tick_ = true;
  if (!std::exchange(has_begun_, true)) announce_set_up();
  announce_optimizers();
  accumulated_.clear();
  updated_.clear();
  rates_.clear();
}

void EngineHost::announce_set_up() {
  run.inventory().for_each_state([&](const Tensor& state) {
    if (state->is_parameter && state->storage->observer_note == kNoWrite) record_birth(*this, state);
  });
  for (const engine::WeightsConfig& weights : run.config().weights) {
    auto* module = run.interpreter().find(weights.object)->object<engine::Module>();
    if (module == nullptr) continue;
    const auto all_keys = [&] {
      WeightsLoaded::Keys keys;
      for (const auto& [name, tensor] : module->named_parameters())
        keys.loaded.push_back({name, shape_of(tensor.shape()), remember(tensor)});
      keys.given = std::ssize(keys.loaded);
      return keys;
    };
    debugger.emit(WeightsLoaded{sites({.where = &weights.where}), all_keys});
  }
}

void EngineHost::announce_optimizers() {
  const auto& optimizers = run.inventory().optimizers();
  for (; optimizers_announced_ < optimizers.size(); ++optimizers_announced_) {
    const engine::Optimizer& optimizer = *optimizers[optimizers_announced_];
    std::vector<Handle> parameters;
    double lowest = HUGE_VAL;
    for (const Tensor& parameter : optimizer.parameters()) {
      parameters.push_back(remember(parameter));
      // A scheduler may have changed the rate since.
      const std::optional<double> initial = optimizer.setting(parameter, "initial_lr");
      lowest = std::min(lowest, initial.value_or(optimizer.setting(parameter, "lr").value_or(NAN)));
    }
    debugger.emit(ParametersAssigned{sites(optimizer.created_at), &optimizer, parameters, true, lowest});
  }
  const auto& schedules = run.inventory().schedules();
  for (; schedules_announced_ < schedules.size(); ++schedules_announced_) {
    const engine::Schedule& schedule = *schedules[schedules_announced_];
    debugger.emit(ScheduleMade{sites(schedule.created_at), &schedule, &schedule.optimizer(),
                               schedule.type_name(), schedule.settings(), schedule.rate()});
  }
}

void EngineHost::on_batch(std::size_t column, const Tensor& values) {
  debugger.history.record(info_of(values), Change::Loaded, here());
  const int phase = run.cursor().moment.phase;
  const engine::SplitConfig& split = run.split_of(phase).config();
  if (column == 0) batch_.clear();
  batch_.push_back(info_of(values));
  if (column + 1 < split.columns.size()) return;
  if (run.cursor().steps_in_phase == 0) {
    pass_ = {.number = pass_.number + 1,
             .site = here(),
             .dataset = &split,
             .shuffles = split.shuffle,
             .stacks_samples = true,
             .batches = run.steps_in(phase),
             .epochs = run.all_epochs()};
    debugger.emit(PassBegan{pass_});
  }
  debugger.emit(BatchLoaded{pass_, batch_});
}

void EngineHost::before_op(const engine::Op& /*op*/) {
  if (run.context().op_depth > 1) return;
  nodes_before_ = engine::Node::count;
  written_.clear();
}

void EngineHost::on_write(const Tensor& target) {
  if (run.context().op_depth > 0) return written_.push_back(target->storage.get());
  debugger.history.record(info_of(target), Change::Overwritten, here());
}

void EngineHost::on_op(const engine::Op& op, std::span<const Value> arguments, const Value& result) {
  const engine::Context& now = run.context();
  if (now.op_depth > 1) return;
  if (!accumulated_.empty()) announce_gradients();

  OpCall call{.site = here(), .gradients_enabled = now.modes.grad, .uses_cudnn = now.modes.cudnn};
  call.op = call.site.op;
  if (call.op->has(kSeeds))
    debugger.emit(Seeded{call.site, Generator::Torch, std::to_string(arguments[0].integer())});
  if (result.is_tensor() && result.tensor()->history.node) last_activation_ = result.tensor().impl();
  results_.clear();
  add_infos(result, results_);
  if (results_.empty() && written_.empty() && !call.op->has(kInspects)) return;

  operands_.clear();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::size_t first = operands_.size();
    add_infos(arguments[i], operands_);
    for (TensorInfo& operand : std::span(operands_).subspan(first)) {
      operand.is_read = call.op->reads(i);
      // Running statistics are no result of the op that keeps them.
      operand.is_written =
          std::ranges::count(written_, operand.storage) > 0 && (i == 0 || !call.op->has(kKeepsStatistics));
      if (operand.is_written && arguments[i].is_tensor()) {
        operand.fills_storage = arguments[i].tensor().fills_storage() && !call.op->has(kSetsItems);
      }
    }
  }
  // `.grad` hands out a tensor that was there before.
  std::erase_if(results_, [&](const TensorInfo& each) {
    return each.write() != kNoWrite && std::ranges::count(operands_, each.storage, &TensorInfo::storage) == 0;
  });
  call.operands = operands_;
  call.results = results_;
  call.scalar = result.is_number() ? result.number() : scalar_in(*call.op, arguments);
  if (call.op->has(kHasMode)) call.mode = mode_in(*call.op, op.function.signature(), arguments);
  read_axes(op.function.signature(), arguments, axes_);
  call.axes = axes_;
  call.first_node.sequence = static_cast<std::int64_t>(nodes_before_ + 1);
  call.nodes = static_cast<std::int64_t>(engine::Node::count - nodes_before_);
  if (!now.modes.grad && std::ranges::any_of(operands_, &TensorInfo::needs_gradient)) {
    gradients_off_at_ = sites({.where = now.modes.grad_set_at, .when = now.site.when});
  }
  debugger.emit(call);
}

void EngineHost::on_backward(std::span<const Tensor> roots, std::span<engine::Node* const> order) {
  backward_ = here();
  for (const Tensor& root : roots) {
    if (!root.requires_grad() &&
        debugger.emit(RootWithoutGraph{backward_, last_write(root), gradients_off_at_}))
      throw Stop();
  }
  std::vector<TensorInfo> infos;
  std::ranges::transform(roots, std::back_inserter(infos), info_of);
  debugger.emit(Backward{backward_, infos});
  // cuDNN refuses as soon as backward reaches an RNN, whatever lies behind it.
  for (const engine::Node* node : order)
    debugger.emit(NodeRun{{.sequence = static_cast<std::int64_t>(node->sequence)}});
  if (ledger.has_new_error()) throw Stop();
  check_graph(order);
  backward_.pass = Pass::Backward;
}

void EngineHost::on_accumulate(const Tensor& leaf) {
  if (leaf->is_parameter || !leaf->name.text().empty()) accumulated_.push_back(remember(leaf));
}

void EngineHost::announce_gradients() {
  std::ranges::sort(accumulated_);
  std::vector<Handle> in_order;
  in_order.reserve(accumulated_.size());
  run.inventory().for_each_state([&](const Tensor& state) {
    if (std::ranges::binary_search(accumulated_, Handle{state.impl().get()}))
      in_order.push_back(state.impl().get());
  });
  // No module holds a Parameter that was cast before it was assigned.
  for (const Handle each : accumulated_) {
    const Tensor& parameter = parameters_.at(each);
    if (!parameter->name.text().empty() || std::ranges::count(in_order, each) > 0) continue;
    if (parameter->storage->observer_note == kNoWrite) record_birth(*this, parameter);
    in_order.push_back(each);
  }
  accumulated_.clear();
  debugger.emit(GradientsAccumulated{backward_, in_order});
}

void EngineHost::on_update(engine::Optimizer& /*optimizer*/, const Tensor& parameter) {
  if (parameter->name.text().empty()) return;
  updated_.push_back(remember(parameter));
  rates_.push_back(rate_);
}

void EngineHost::on_step(engine::Optimizer& optimizer) {
  debugger.emit(OptimizerStep{here(), &optimizer, updated_, false, rates_});
  updated_.clear();
  rates_.clear();
}

void EngineHost::on_zero_grad() { debugger.emit(GradientsCleared{here()}); }

void EngineHost::on_clipping(double limit) {
  debugger.emit(GradientsClipped{here(), clipping_since_, limit});
}

void EngineHost::on_schedule_step(engine::Schedule& schedule) {
  debugger.emit(
      ScheduleStepped{here(), &schedule, static_cast<double>(schedule.position()), schedule.rate()});
}

void EngineHost::on_load(engine::Module& module, engine::Dict& state) {
  const auto match_keys = [&] {
    WeightsLoaded::Keys keys{.given = std::ssize(state.entries())};
    for (const auto& [name, tensor] : module.named_parameters()) {
      const Value* given = state.find(name);
      const bool is_own = given != nullptr && given->tensor()->storage == tensor->storage;
      (given != nullptr ? keys.loaded : keys.missing)
          .push_back({name, shape_of(tensor.shape()), remember(tensor), is_own});
    }
    std::set<std::string> own;
    for (const auto& [name, tensor] : module.state_dict()) own.insert(name);
    for (const auto& [key, value] : state.entries()) {
      if (own.contains(*key.text())) continue;
      keys.unexpected.push_back(
          {*key.text(), value.is_tensor() ? shape_of(value.tensor().shape()) : Shape()});
    }
    return keys;
  };
  debugger.emit(WeightsLoaded{here(), match_keys});
}

void EngineHost::on_step_skipped(engine::Optimizer& optimizer, double /*loss_scale*/) {
  debugger.emit(OptimizerStep{.site = here(), .optimizer = &optimizer, .skipped = true});
}

}  // namespace culprit::probes
