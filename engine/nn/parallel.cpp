// The parallel wrappers run in one process on one device, and model only what changes a diagnosis.

#include <fmt/ranges.h>

#include "engine/autograd/in_place.h"
#include "engine/autograd/node.h"
#include "engine/nn/layer.h"
#include "engine/ops/views.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"
#include "engine/values/nesting.h"
#include "engine/values/snapshot.h"

namespace culprit::engine {
namespace {

void adopt_module(Layer& wrapper) {
  if (wrapper["module"].object<Module>() == nullptr) wrong_type("a Module", wrapper["module"]);
  wrapper.add("module", Value(wrapper["module"]), Module::Role::Child);
}

Value call_module(Object& module, const Value& positional, const Value& keywords) {
  Arguments arguments{positional.elements()};
  for (const auto& [name, value] : from_value<Dict>(keywords).entries())
    arguments.keywords.emplace_back(*name.text(), value);
  return module.call(std::move(arguments));
}

/// The values inside a tuple, a list or a dict.
std::optional<std::vector<Value>> parts_of(const Value& value) {
  if (const auto* sequence = value.object<Sequence>()) return sequence->items;
  const auto* dict = value.object<Dict>();
  if (dict == nullptr) return std::nullopt;
  std::vector<Value> parts;
  for (const auto& [_, part] : dict->entries()) parts.push_back(part);
  return parts;
}

/// A tuple, a list or a dict like `model`, with other values inside.
Value with_parts(const Value& model, std::vector<Value> parts) {
  if (const auto* sequence = model.object<Sequence>()) {
    return sequence->is_list ? make_list(std::move(parts)) : make_tuple(std::move(parts), sequence->fields);
  }
  Dict::Entries entries = from_value<Dict>(model).entries();
  for (std::size_t i = 0; i < parts.size(); ++i) entries[i].second = parts[i];
  return make_dict(entries);
}

/// What each replica gets: a chunk of every tensor, and all else whole. A small batch gives fewer chunks.
std::vector<Value> scatter(const Value& value, std::size_t replicas, std::int64_t axis) {
  const NestingGuard guard;
  if (value.is_tensor()) return "chunk"_op(value, replicas, axis).elements();
  const auto parts = parts_of(value);
  if (!parts) return std::vector(replicas, value);
  std::vector<std::vector<Value>> shares(replicas);
  for (const Value& part : *parts) {
    const std::vector<Value> pieces = scatter(part, replicas, axis);
    shares.resize(std::min(shares.size(), pieces.size()));
    for (std::size_t i = 0; i < shares.size(); ++i) shares[i].push_back(pieces[i]);
  }
  std::vector<Value> scattered;
  scattered.reserve(shares.size());
  for (std::vector<Value>& share : shares) scattered.push_back(with_parts(value, std::move(share)));
  return scattered;
}

Value gather(const std::vector<Value>& outputs, std::int64_t axis) {
  const NestingGuard guard;
  const Value& first = outputs.front();
  if (first.is_none()) return first;
  if (first.is_tensor()) return (first.tensor().dim() == 0 ? "stack"_op : "cat"_op)(make_list(outputs), axis);
  std::optional<std::vector<Value>> parts = parts_of(first);
  if (!parts) refuse("DataParallel cannot gather an output of type '{}'", first.type_name());
  for (std::size_t i = 0; i < parts->size(); ++i) {
    std::vector<Value> pieces;
    for (const Value& output : outputs) {
      const auto own = parts_of(output);
      if (!own || own->size() != parts->size()) refuse("All replicas must return outputs of the same form");
      pieces.push_back((*own)[i]);
    }
    (*parts)[i] = gather(pieces, axis);
  }
  return with_parts(first, std::move(*parts));
}

/// Only the first replica shares the module's tensors. The others get copies, through which gradients flow
/// back.
std::shared_ptr<Module> replicate(const Module& module, bool first) {
  return copy_tree(module, [first](const Tensor& tensor, Module::Role /*role*/) {
    if (first) return tensor;
    Tensor copy = ops::clone(tensor);
    copy->name = tensor->name;
    return copy;
  });
}

Value run_replicas(Layer& wrapper, const Value& positional, const Value& keywords) {
  Module& module = from_value<Module>(wrapper["module"_name]);
  const Value& devices = wrapper["device_ids"_name];
  const std::size_t count = devices.is_none() ? 2 : devices.elements().size();
  if (count <= 1) return call_module(module, positional, keywords);

  const std::int64_t axis = wrapper["dim"_name].integer();
  const std::vector<Value> shares = scatter(make_tuple({positional, keywords}), count, axis);
  std::vector<std::shared_ptr<Module>> replicas;
  while (replicas.size() < shares.size()) replicas.push_back(replicate(module, replicas.empty()));
  std::vector<Value> outputs;
  for (const Value& share : shares) {
    const Scoped running(context().site.replica, static_cast<std::int16_t>(outputs.size()));
    const std::vector<Value> arguments = share.elements();
    outputs.push_back(call_module(*replicas[outputs.size()], arguments[0], arguments[1]));
  }
  return gather(outputs, axis);
}

/// DDP averages gradients once every parameter has one, so a backward that reaches only some never finishes.
class Reducer : public Object {
 public:
  explicit Reducer(Module& module) {
    for (const auto& [name, parameter] : module.named_parameters()) {
      if (parameter.requires_grad()) leaves_.emplace_back(name, gradient_edge(parameter).node);
    }
    if (leaves_.empty()) {
      refuse(
          "DistributedDataParallel is not needed when a module doesn't have any parameter that requires a "
          "gradient.");
    }
  }

  std::string type_name() const override { return "Reducer"; }

  void keep(Snapshot& snapshot) override {
    snapshot.keep(waiting_);
    for (const auto& [_, leaf] : leaves_) snapshot.keep(leaf->ran_in);
  }

  void expect_gradients() {
    if (std::exchange(waiting_, true)) return;
    for (const auto& [_, leaf] : leaves_) leaf->ran_in.reset();
  }

  void check_finished() {
    if (!waiting_) return;
    std::vector<std::string_view> missing;
    for (const auto& [name, leaf] : leaves_) {
      if (!leaf->ran_in) missing.push_back(name);
    }
    if (missing.empty()) waiting_ = false;
    if (missing.empty() || missing.size() == leaves_.size()) return;
    constexpr std::size_t kMostNames = 6;
    OpError error(
        fmt::format("Expected to have finished reduction in the prior iteration before starting a new one. "
                    "Parameters which did not receive grad: {}{}",
                    fmt::join(std::span(missing).first(std::min(missing.size(), kMostNames)), ", "),
                    missing.size() > kMostNames ? ", ..." : ""));
    error.hint =
        "use these parameters in the loss, freeze them before wrapping, or pass find_unused_parameters=True";
    throw std::move(error);
  }

 private:
  std::vector<std::pair<std::string, std::shared_ptr<Node>>> leaves_;
  bool waiting_ = false;
};

void build_distributed(Layer& wrapper) {
  adopt_module(wrapper);
  wrapper.set("reducer", std::make_shared<Reducer>(from_value<Module>(wrapper["module"])));
  const Value &newer = wrapper["forward_sync_buffers"], &older = wrapper["broadcast_buffers"];
  const bool broadcasts = newer.is_none() ? older.is_none() || older.truth() : newer.truth();
  wrapper.set("forward_sync_buffers", true);
  wrapper.set("broadcast_buffers", broadcasts);
  wrapper.set("require_backward_grad_sync", true);
  wrapper.set("require_forward_param_sync", true);
}

/// Rank 0 receives its own values, so all that a broadcast can change is their versions.
void broadcast_buffers(Layer& wrapper) {
  constexpr std::pair kKeepsVersionsSince(2, 12);
  if (context().torch.value_or(kKeepsVersionsSince) >= kKeepsVersionsSince) return;
  const Scoped named(context().site.op, "broadcast_buffers"_name);
  for (const auto& [_, buffer] : wrapper.named_buffers()) note_write(buffer, Writer::BufferBroadcast);
}

Value run_rank(Layer& wrapper, const Value& positional, const Value& keywords) {
  Reducer& reducer = from_value<Reducer>(wrapper["reducer"_name]);
  if (context().modes.grad) reducer.check_finished();
  if (wrapper["broadcast_buffers"_name].truth() && wrapper["forward_sync_buffers"_name].truth() &&
      wrapper["require_forward_param_sync"_name].truth()) {
    broadcast_buffers(wrapper);
  }
  Value output = call_module(from_value<Module>(wrapper["module"_name]), positional, keywords);
  const bool syncs = context().modes.grad && wrapper["require_backward_grad_sync"_name].truth();
  wrapper.set("require_forward_param_sync"_name, syncs);
  if (syncs && !wrapper["find_unused_parameters"_name].truth() && !wrapper["static_graph"_name].truth())
    reducer.expect_gradients();
  return output;
}

class NoSync : public Object {
 public:
  explicit NoSync(Layer& wrapper) : wrapper_(wrapper.shared_from_this()) {}

  std::string type_name() const override { return "context manager"; }
  void enter() override { swap_setting(false); }
  void leave() override { swap_setting(before_); }

 private:
  void swap_setting(const Value& next) {
    const Symbol name = "require_backward_grad_sync"_name;
    const Value previous = *wrapper_->attribute(name);
    wrapper_->set_attribute(name, next);
    before_ = previous;
  }

  std::shared_ptr<Object> wrapper_;
  Value before_;
};

}  // namespace

void add_parallel_wrappers(Namespace& nn) {
  constexpr std::string_view kForward = "forward(self, *inputs, **kwargs)";
  Namespace& parallel = nn.at("parallel");
  NativeClass& data_parallel =
      add_layer(parallel, {.constructor = "DataParallel(module, device_ids=None, output_device=None, dim=0)",
                           .build = adopt_module,
                           .forward = Native(kForward, run_replicas)});
  nn.add("DataParallel", data_parallel.shared_from_this());
  add_layer(
      parallel,
      {.constructor = "DistributedDataParallel(module, device_ids=None, output_device=None, dim=0, "
                      "broadcast_buffers=None, "
                      "init_sync=True, process_group=None, bucket_cap_mb=None, find_unused_parameters=False, "
                      "check_reduction=False, gradient_as_bucket_view=False, static_graph=False, *, "
                      "forward_sync_buffers=None)",
       .build = build_distributed,
       .forward = Native(kForward, run_rank),
       .methods = {{"no_sync(self)", [](Layer& self) -> Value { return std::make_shared<NoSync>(self); }}}});
}

}  // namespace culprit::engine
