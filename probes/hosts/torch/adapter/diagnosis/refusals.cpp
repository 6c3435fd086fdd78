#include "refusals.h"

#include "sequences.h"
#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

/// The argument of the layer that runs this op, which has to match an axis of its input.
std::optional<OpRefused::Misfit> find_misfit(const Op& op, std::span<const Operand> operands) {
  if (operands.empty() || operands[0].tensor.dim() == 0) return std::nullopt;
  const at::Tensor& input = operands[0].tensor;
  if (op.has(kRecurrent)) return {{"input_size", input.size(-1)}};
  if (operands.size() < 2) return std::nullopt;
  const std::int64_t channels =
      input.size(input.dim() > 1 && input.dim() >= operands[1].tensor.dim() ? 1 : 0);
  if (op.has(kLinear)) return {{"in_features", input.size(-1)}};
  if (op.is_among("layer_norm")) return {{"normalized_shape", input.size(-1)}};
  if (op.has(kConvolves)) return {{"in_channels", channels}};
  if (op.is_among("group_norm")) return {{"num_channels", channels}};
  if (op.has(kKeepsStatistics)) return {{"num_features", channels}};
  return std::nullopt;
}

std::optional<OpRefused::Objection> objection_in(const std::string& message) {
  using Objection = OpRefused::Objection;
  if (says(message, "Inference tensors cannot", "update to inference tensor"))
    return Objection::InferenceTensor;
  if (says(message, "returns multiple views")) return Objection::OneOfManyViews;
  if (says(message, "view was created inside a custom Function")) return Objection::FunctionView;
  if (says(message, "A view was created in")) return Objection::ViewWithoutGraph;
  return std::nullopt;
}

std::optional<bool> has_fractions(const TorchHost& host, const at::Tensor& tensor) {
  if (!is_real(tensor) || !host.can_read(tensor)) return std::nullopt;
  const Unobserved unobserved;
  return worst_value(tensor.frac()) > 0;
}

/// An op that has no derivative at all leaves a node with no number, so only the message tells which it is.
const Write* op_without_derivative(TorchHost& host, const std::string& message,
                                   const std::vector<at::Tensor>& roots) {
  const auto is_named = [&](const Write& write) {
    return write.op != nullptr && write.has_node() &&
           says(message, "derivative for aten::" + write.op->name + " ");
  };
  for (const at::Tensor& root : roots) {
    if (!is_plain(root)) continue;
    if (const Write* write = host.history().find_ancestor(host.last_write(root), is_named)) return write;
  }
  return nullptr;
}

}  // namespace

void Refusals::note_failed_call(const Call& call) {
  if (call.op().has(kCollective)) return;
  std::vector<Operand> operands(call.operands.begin(), call.operands.end());
  // ATen has the table first, and Python the indices.
  if (call.op().has(kLooksUp) && operands.size() > 1) std::swap(operands[0], operands[1]);
  note_refused(call.site, operands);
  if (call.op().has(kAllocates)) last_ = {};
  try {
    live_ = static_cast<Host&>(host_).allocations();
  } catch (const std::bad_alloc&) {
    live_.clear();
  }
}

void Refusals::note_refused(const CallSite& site, std::span<const Operand> operands, std::string container) {
  OpRefused& refusal = last_.emplace<OpRefused>(OpRefused{.site = site, .container = std::move(container)});
  if (site.op != nullptr) refusal.misfit = find_misfit(*site.op, operands);
  written_ = {site};
  const bool takes_indices = site.op != nullptr && site.op->has(kTakesIndices);
  for (const Operand& operand : operands) {
    const at::Tensor& tensor = operand.tensor;
    if (operand.is_written && written_.storage == nullptr) {
      written_.storage = storage_of(tensor);
      written_.leaf = host_.last_write(tensor);
    }
    written_.writes_graph |= !operand.is_written && tensor.requires_grad();
    refusal.operands.push_back({tensor.sizes().vec(), dtype_name(tensor.scalar_type()),
                                host_.last_write(tensor),
                                takes_indices ? has_fractions(host_, tensor) : std::nullopt,
                                tensor.is_inference(), tensor.device().str(), storage_of(tensor),
                                operand.is_parameter || host_.storages.of(tensor).is_parameter});
  }
  note_raised(site);
  spoiled_.reset();
  const bool wants_finite = site.op != nullptr ? site.op->has(kWantsFinite) : site.has(kDistribution);
  if (wants_finite && !operands.empty()) look_at_values(operands[0].tensor);
}

void Refusals::note_refused(WeightsRefused load) {
  note_raised(load.site);
  last_ = std::move(load);
}

void Refusals::look_at_values(const at::Tensor& tensor) {
  if (!is_real(tensor) || !host_.can_read(tensor) || std::isfinite(worst_value(tensor))) return;
  host_.monitor.sound_alarm();
  if (host_.taints.of(storage_of(tensor)) == nullptr) host_.taints.check_found(tensor);
  if (const Taint* taint = host_.taints.of(storage_of(tensor))) spoiled_ = *taint;
  if (host_.taints.has_stopped()) last_ = {};  // It follows from a NaN that has been reported.
}

void Refusals::note_raised(const CallSite& site) {
  raised_at_ = site;
  raised_before_ = host_.history().now();
}

bool Refusals::has_moved_on() const { return host_.history().now() > raised_before_; }

OpRefused Refusals::refused_gradient(const Forward& forward, const OpRefused* inner) const {
  OpRefused refusal{.site = forward.site, .backward = host_.graph.backward, .forward = forward.begin};
  // A loss's backward op takes the incoming gradient, and then the prediction and the target.
  const bool is_of_loss = forward.site.op != nullptr && forward.site.op->has(kLoss);
  if (is_of_loss && inner != nullptr && inner->operands.size() > 2) {
    refusal.operands = {inner->operands[1], inner->operands[2]};
    const Write* result = host_.history().at(forward.begin);
    // Its own first operand may be one that the loss has made inside.
    if (const Write* given = result != nullptr ? host_.history().source_of(*result) : nullptr)
      refusal.operands[0].write = given->id;
  }
  return refusal;
}

void Refusals::note_failed_backward(const std::string& message, const std::vector<at::Tensor>& roots) {
  Graph& graph = host_.graph;
  const auto inner = std::exchange(last_, {});
  const OpRefused* refused = has_moved_on() ? nullptr : std::get_if<OpRefused>(&inner);
  if (has_moved_on()) live_.clear();
  if (const auto& node = graph.failed_node; node && says(message, "through the graph a second time")) {
    FreedNodeReached event{node->site, graph.backward, {}, graph.bridge_to(node->node, roots)};
    if (node->ran_at != nullptr)
      event.first_backward =
          CallSite{.line = node->ran_at, .op = graph.backward.op, .pass = Pass::Backward}.at_time_of(
              node->site);
    last_ = event;
  } else if (says(message, "does not require grad and does not have a grad_fn")) {
    const auto off_at =
        c10::GradMode::is_enabled() ? std::nullopt : host_.ask_site("statements.gradients_off_at");
    for (const at::Tensor& root : roots) {
      if (is_plain(root) && !root.requires_grad())
        last_ = RootWithoutGraph{graph.backward, host_.last_write(root), off_at};
    }
  } else if (says(message, "returned an invalid gradient")) {  // That is checked once the node has ended.
    if (const Forward* ended = graph.forward_of(graph.last_node)) last_ = refused_gradient(*ended, nullptr);
  } else if (node && says(message, "derivative for", "incorrect number of gradients")) {
    last_ = refused_gradient(*node, nullptr);
  } else if (const Write* write = op_without_derivative(host_, message, roots)) {
    last_ = refused_gradient({.site = write->site, .begin = write->call}, nullptr);
  } else if (node && refused != nullptr && refused->site.pass == Pass::Backward &&
             !says(message, "RNN backward")) {
    // The program's own backward code has lines of its own.
    last_ = refused->site.line == node->site.line ? refused_gradient(*node, refused) : *refused;
  }
  note_raised(graph.backward);
}

bool Refusals::explain_death(const std::string& message, const Traceback& traceback) {
  if (host_.last_compiled_site && says(message, "device-side assert"))
    host_.debugger.emit(CompiledRunFailed{*host_.last_compiled_site});

  const Line* line = innermost_line_at(raised_at_);
  const bool is_its = line != nullptr ? std::ranges::count(traceback, std::pair(line->file, line->number)) > 0
                                      : !has_moved_on() && !traceback.empty() &&
                                            host_.sites.innermost_in(traceback).line == nullptr;
  const CallSite site =
      is_its ? raised_at_ : host_.sites.innermost_in(traceback).at_time_of(host_.steps.now());
  if (!traceback.empty()) {
    if (!is_its) live_.clear();
    if (host_.explain_out_of_memory(message, site)) return true;
  }
  if (!is_its) return false;
  // These come from the machine or from an earlier kernel, whatever op they surface in.
  // PyTorch's refusals of operands have CUDA only within names, as in wrapper_CUDA_addmm and
  // CUDABFloat16Type.
  if (says(message, "CUDA ", "[CUDA]", "CUDA_ERROR", "device-side assert", "cuDNN", "CUBLAS", "out of memory",
           "allocate memory", "DataLoader worker"))
    return true;

  Debugger& debugger = host_.debugger;
  if (const auto* reuse = std::get_if<FreedNodeReached>(&last_)) debugger.emit(*reuse);
  if (const auto* root = std::get_if<RootWithoutGraph>(&last_)) debugger.emit(*root);
  if (const auto* load = std::get_if<WeightsRefused>(&last_)) debugger.emit(*load);
  if (const auto* refusal = std::get_if<OpRefused>(&last_)) explain_refusal(*refusal, message);
  return true;
}

void Refusals::explain_refusal(OpRefused refusal, const std::string& message) {
  Debugger& debugger = host_.debugger;
  if (spoiled_ && host_.sinks.in_check(*spoiled_, refusal.site)) return;
  if (says(message, "leaf Variable that requires grad")) {
    written_.through_view = says(message, "a view of");
    debugger.emit(written_);
  } else if (says(message, "BackwardHookFunction") && says(message, "modified inplace")) {
    // The hook is on the module that made the tensor, or on one that was given it.
    const Write* made = host_.history().at(written_.leaf);
    HookedTensorWritten event{refusal.site};
    event.hook = host_.ask_site("set_up.hook_around", made != nullptr ? made->site.module : nullptr,
                                refusal.site.module);
    debugger.emit(event);
  } else if (message.starts_with(ScheduleOverrun::kMessage)) {
    debugger.emit(ScheduleOverrun{refusal.site});
  } else {
    refusal.reason = message.substr(0, message.find('\n'));
    refusal.objection = objection_in(message);
    if (says(message, "must match the")) refusal.too_long = find_too_long(host_, refusal);
    debugger.emit(refusal);
  }
}

}  // namespace culprit::probes::adapter
