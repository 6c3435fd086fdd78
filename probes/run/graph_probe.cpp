// Looks over the graph before a backward runs, for saved tensors that were overwritten or freed.
#include <unordered_map>

#include "engine/autograd/node.h"
#include "probes/run/probe.h"

namespace culprit::probes {
namespace {

using namespace engine;

/// The node of this step that leads into the older part of the graph in which `old` lies.
const Node* bridge_to(const Node& old, std::span<Node* const> order, std::int64_t tick) {
  std::unordered_map<const Node*, const Node*> bridges;
  for (const Node* node : order) {
    const bool is_fresh = !node->ran_in && node->site.when.tick == tick;
    for (const Node::Input& input : node->inputs) {
      const Node* bridge = is_fresh ? node : bridges[node];
      if (input.edge.node && bridge != nullptr) bridges[input.edge.node.get()] = bridge;
    }
  }
  return bridges[&old];
}

const char* writer_name(Writer writer, bool bumps_version) {
  switch (writer) {
    case Writer::Optimizer: return "optimizer";
    case Writer::FusedOptimizer: return "fused-optimizer";
    case Writer::BufferBroadcast: return "ddp-broadcast";
    case Writer::Op: break;
  }
  return bumps_version ? "op" : "data";
}

class GraphProbe : public Probe {
 public:
  explicit GraphProbe(Ledger& ledger) : ledger_(ledger) {}

  void on_backward(std::span<const Tensor> /*roots*/, std::span<Node* const> order) override {
    bool raises = false;
    for (const Node* node : order) {
      if (node->released && !raises) return report_reuse(*node, order);
      for (const SavedTensor& saved : node->saved) {
        if (!saved.value || !(*saved.versioned_write || *saved.any_write)) continue;
        if (!ledger_.wants("inplace-conflict")) break;
        report_conflict(*node, saved, order);
        raises |= saved.versioned_write->has_value();
      }
    }
    if (raises) throw Stop();
  }

 private:
  std::int64_t tick() const { return context().site.when.tick; }

  void report_conflict(const Node& node, const SavedTensor& saved, std::span<Node* const> order) {
    const bool bumps = saved.versioned_write->has_value();
    const Write& write = bumps ? **saved.versioned_write : **saved.any_write;
    // A writer in a loop spoils many saves in every step, and wording each would be slow.
    if (!reported_.emplace(write.site.where, bumps).second) return;
    Incident incident{"inplace-conflict", ledger_.site(write.site), ledger_.surfacing(node.site)};
    incident.evidence = {{"shape", json_dims(saved.value.shape())},
                         {"saved_version", saved.version},
                         {"current_version", saved.value->version->number},
                         {"writer", writer_name(write.writer, bumps)}};
    if (const Symbol name = name_of(saved.value); name != Symbol()) incident.evidence["tensor"] = name.text();
    if (node.site.when.tick < tick() && write.site.when.tick < tick()) {
      incident.evidence["carried"] = true;
      if (const Node* bridge = bridge_to(node, order, tick()))
        incident.chain.push_back(ledger_.site(bridge->site));
    }
    ledger_.add(std::move(incident));
  }

  void report_reuse(const Node& freed, std::span<Node* const> order) {
    if (!ledger_.wants("graph-reuse")) return;
    const bool carried = freed.site.when.tick < tick();
    const Node* bridge = bridge_to(freed, order, tick());
    // Without a bridge, the very same graph is run twice, and the first run is the place to edit.
    Incident incident{"graph-reuse", ledger_.site(bridge ? bridge->site : *freed.ran_in), ledger_.here()};
    incident.chain.push_back(ledger_.site(*freed.ran_in));
    incident.evidence["carried"] = carried;
    ledger_.add(std::move(incident));
    throw Stop();
  }

  Symbol name_of(const Tensor& tensor) const {
    if (tensor->name != Symbol()) return tensor->name;
    for (const auto& [name, value] : ledger_.run.interpreter().globals()) {
      if (value.is_tensor() && value.tensor()->storage == tensor->storage) return name;
    }
    return {};
  }

  Ledger& ledger_;
  std::set<std::pair<const Location*, bool>> reported_;
};

}  // namespace

std::unique_ptr<Probe> make_graph_probe(Ledger& ledger) { return std::make_unique<GraphProbe>(ledger); }

}  // namespace culprit::probes
