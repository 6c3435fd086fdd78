#include "graph.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>

#include <unordered_set>

#include "history.h"

namespace culprit::adapter::graph {
namespace {

constexpr std::uint64_t kNodes = 1 << 17;

/// Zeroed pages cost nothing until a node lands in them, and no thread has the id 0.
auto* const forwards = static_cast<Forward*>(std::calloc(kNodes, sizeof(Forward)));

Forward& slot_of(NodeId node) { return forwards[(node.thread * 40503 + node.sequence) % kNodes]; }

NodeId id_of(const torch::autograd::Node& node) {
  return {node.thread_id(), static_cast<std::int64_t>(node.sequence_nr())};
}

}  // namespace

void claim_nodes(std::int64_t first, Forward forward) {
  forward.end = history::now();
  const auto end = static_cast<std::int64_t>(at::sequence_number::peek());
  for (std::int64_t sequence = first; sequence < end; ++sequence) {
    forward.node = {at::RecordFunction::currentThreadId(), sequence};
    if (forward_of(forward.node) == nullptr) slot_of(forward.node) = forward;
  }
}

Forward* forward_of(NodeId node) { return slot_of(node).node == node ? &slot_of(node) : nullptr; }

Forward* forward_of(const at::Tensor& tensor) {
  const at::TensorBase& base =
      tensor.is_view() ? tensor._base() : tensor;  // A view's grad_fn() may make a node.
  return base.grad_fn() ? forward_of(id_of(*base.grad_fn())) : nullptr;
}

std::optional<Site> joint_leading_to(NodeId freed, const std::vector<at::Tensor>& roots) {
  const Forward* old = forward_of(freed);
  std::vector<std::pair<const torch::autograd::Node*, const Forward*>> work;
  std::unordered_set<const torch::autograd::Node*> seen;
  for (const at::Tensor& root : roots) work.emplace_back(root.grad_fn().get(), nullptr);
  while (old != nullptr && !work.empty()) {
    auto [node, joint] = work.back();
    work.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    if (id_of(*node) == freed) return joint != nullptr ? std::optional(joint->site) : std::nullopt;
    const Forward* forward = forward_of(id_of(*node));
    if (forward != nullptr && (forward->ran_in == 0 || forward->ran_in == backward_count)) joint = forward;
    for (const auto& edge : node->next_edges()) work.emplace_back(edge.function.get(), joint);
  }
  return std::nullopt;
}

}  // namespace culprit::adapter::graph
