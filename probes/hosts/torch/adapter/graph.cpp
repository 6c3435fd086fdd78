#include "graph.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>

#include <unordered_set>

namespace culprit::probes::adapter {
namespace {

constexpr std::uint64_t kNodes = 1 << 17;

NodeId id_of(const torch::autograd::Node& node) {
  return {node.thread_id(), static_cast<std::int64_t>(node.sequence_nr())};
}

}  // namespace

// Zeroed pages cost nothing until a node lands in them, and no thread has the id 0.
Graph::Graph() : forwards_(static_cast<Forward*>(std::calloc(kNodes, sizeof(Forward))), std::free) {}

Forward& Graph::slot_of(NodeId node) { return forwards_[(node.thread * 40503 + node.sequence) % kNodes]; }

void Graph::claim_nodes(std::int64_t first, Forward forward) {
  const auto end = static_cast<std::int64_t>(at::sequence_number::peek());
  for (std::int64_t sequence = first; sequence < end; ++sequence) {
    forward.node = {at::RecordFunction::currentThreadId(), sequence};
    if (forward_of(forward.node) == nullptr) slot_of(forward.node) = forward;
  }
}

Forward* Graph::forward_of(NodeId node) {
  return node.thread != 0 && slot_of(node).node == node ? &slot_of(node) : nullptr;
}

Forward* Graph::forward_of(const at::Tensor& tensor) {
  // A view's grad_fn() may make a node.
  const at::TensorBase& base = tensor.is_view() ? tensor._base() : tensor;
  return base.grad_fn() ? forward_of(id_of(*base.grad_fn())) : nullptr;
}

Forward* Graph::running_node() {
  const auto node = torch::autograd::get_current_node();
  return node ? forward_of(id_of(*node)) : nullptr;
}

std::optional<CallSite> Graph::bridge_to(NodeId old, const std::vector<at::Tensor>& roots) {
  std::vector<std::pair<const torch::autograd::Node*, const Forward*>> work;
  std::unordered_set<const torch::autograd::Node*> seen;
  work.reserve(roots.size());
  for (const at::Tensor& root : roots) work.emplace_back(root.grad_fn().get(), nullptr);
  while (!work.empty()) {
    auto [node, bridge] = work.back();
    work.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    if (id_of(*node) == old) return bridge != nullptr ? std::optional(bridge->site) : std::nullopt;
    const Forward* forward = forward_of(id_of(*node));
    if (forward != nullptr && (forward->ran_in == 0 || forward->ran_in == backward_count)) bridge = forward;
    for (const auto& edge : node->next_edges()) work.emplace_back(edge.function.get(), bridge);
  }
  return std::nullopt;
}

}  // namespace culprit::probes::adapter
