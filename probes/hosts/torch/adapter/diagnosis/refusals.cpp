#include "refusals.h"

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

bool says(const std::string& message, const char* words) { return message.find(words) != std::string::npos; }

/// The argument of the layer that runs this op, which has to match an axis of its input.
std::optional<OpRefused::Misfit> find_misfit(const Call& call) {
  if (call.operands.size() < 2 || call.operands[0].tensor.dim() == 0) return std::nullopt;
  const at::Tensor &input = call.operands[0].tensor, &weight = call.operands[1].tensor;
  const std::int64_t channels = input.size(input.dim() > 1 && input.dim() >= weight.dim() ? 1 : 0);
  if (call.op().is_among("linear")) return {{"in_features", input.size(-1)}};
  if (call.op().is_among("layer_norm")) return {{"normalized_shape", input.size(-1)}};
  if (call.op().is_among("conv*")) return {{"in_channels", channels}};
  if (call.op().is_among("group_norm")) return {{"num_channels", channels}};
  if (call.op().has(kKeepsStatistics)) return {{"num_features", channels}};
  return std::nullopt;
}

}  // namespace

void Refusals::note_failed_call(const Call& call) {
  if (call.op().has(kCollective | kAllocates)) return;
  OpRefused& refusal = last_.emplace<OpRefused>(OpRefused{.site = call.site, .misfit = find_misfit(call)});
  raised_at_ = call.site;
  written_ = nullptr;
  for (const auto& operand : call.operands) {
    const at::Tensor& tensor = operand.tensor;
    if (operand.is_written && written_ == nullptr) written_ = storage_of(tensor);
    refusal.operands.push_back(
        {tensor.sizes().vec(), dtype_name(tensor.scalar_type()), host_.last_write(tensor)});
  }
}

void Refusals::note_failed_backward(const std::string& message, const std::vector<at::Tensor>& roots) {
  Graph& graph = host_.graph;
  last_ = {};
  raised_at_ = graph.backward;
  if (const auto& node = graph.failed_node; node && says(message, "through the graph a second time")) {
    FreedNodeReached event{node->site, graph.backward, {}, graph.bridge_to(node->node, roots)};
    if (node->ran_at != nullptr)
      event.first_backward =
          CallSite{.line = node->ran_at, .op = graph.backward.op, .pass = Pass::Backward}.at_time_of(
              node->site);
    last_ = event;
  } else if (says(message, "does not require grad and does not have a grad_fn")) {
    for (const at::Tensor& root : roots) {
      if (is_plain(root) && !root.requires_grad())
        last_ = RootWithoutGraph{graph.backward, host_.last_write(root)};
    }
  }
}

void Refusals::explain_death(const std::string& message, const Traceback& traceback) {
  if (message.starts_with("Expected more than 1 value per channel")) {  // Raised in Python, before any op.
    raised_at_ = host_.sites.innermost_in(traceback).at_time_of(host_.steps.now());
    raised_at_.op = &op_named("batch_norm");
    last_ = OpRefused{raised_at_};
  }
  const auto* line = static_cast<const Line*>(raised_at_.line);
  if (line == nullptr || std::ranges::count(traceback, std::pair(line->file, line->number)) == 0) return;
  // These come from the machine or from an earlier kernel, whatever op they surface in.
  for (const char* foreign : {"CUDA", "device-side assert", "cuDNN", "CUBLAS", "out of memory",
                              "allocate memory", "DataLoader worker"}) {
    if (says(message, foreign)) return;
  }

  Debugger& debugger = host_.debugger;
  if (const auto* reuse = std::get_if<FreedNodeReached>(&last_)) debugger.emit(*reuse);
  if (const auto* root = std::get_if<RootWithoutGraph>(&last_)) debugger.emit(*root);
  auto* refusal = std::get_if<OpRefused>(&last_);
  if (refusal == nullptr) return;
  if (says(message, "leaf Variable that requires grad")) {
    debugger.emit(LeafWritten{refusal->site, written_, says(message, "a view of")});
  } else {
    refusal->reason = message.substr(0, message.find('\n'));
    debugger.emit(*refusal);
  }
}

}  // namespace culprit::probes::adapter
