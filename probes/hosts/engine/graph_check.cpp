#include "engine/autograd/node.h"
#include "probes/hosts/engine/engine_host.h"

namespace culprit::probes {
namespace {

using engine::Node;
using Bridges = std::unordered_map<const Node*, const Node*>;

/// For each node of an older graph, the node of this tick that leads into it.
Bridges find_bridges(std::span<Node* const> order, std::int64_t tick) {
  Bridges bridges;
  for (const Node* node : order) {
    const bool is_fresh = !node->ran_in && node->site.when.tick == tick;
    for (const Node::Input& input : node->inputs) {
      const Node* bridge = is_fresh ? node : bridges[node];
      if (input.edge.node && bridge != nullptr) bridges[input.edge.node.get()] = bridge;
    }
  }
  return bridges;
}

}  // namespace

void EngineHost::check_graph(std::span<Node* const> order) {
  std::optional<Bridges> bridges;
  const auto bridge_to = [&](const Node* node) -> std::optional<CallSite> {
    if (!bridges) bridges = find_bridges(order, backward_.tick);
    const Node* bridge = (*bridges)[node];
    return bridge != nullptr ? std::optional(sites(bridge->site)) : std::nullopt;
  };
  bool raises = false;
  for (const Node* node : order) {
    if (node->released && !raises) {
      raises = debugger.emit(
          FreedNodeReached{sites(node->site), backward_, sites(*node->ran_in), bridge_to(node)});
      break;
    }
    for (const engine::SavedTensor& saved : node->saved) {
      if (!saved.value || !(*saved.versioned_write || *saved.any_write)) continue;
      const bool bumps = saved.versioned_write->has_value();
      const engine::Write& write = bumps ? **saved.versioned_write : **saved.any_write;
      SavedTensorChanged event{.saver = sites(node->site),
                               .backward = backward_,
                               .writer = sites(write.site),
                               .bridge = bridge_to(node),
                               .storage = saved.value->storage.get(),
                               .shape = shape_of(saved.value.shape()),
                               .saved_version = saved.version,
                               .current_version = saved.value->version->number,
                               .by_fused_kernel = write.writer == engine::Writer::FusedOptimizer};
      if (write.writer == engine::Writer::BufferBroadcast) event.writer->marks |= kDdp;
      raises |= debugger.emit(event) && bumps;
    }
  }
  if (raises) throw Stop();
}

}  // namespace culprit::probes
