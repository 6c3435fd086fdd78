// The host's answers on what a run keeps alive.
#include <unordered_set>

#include "engine/autograd/node.h"
#include "engine/values/containers.h"
#include "probes/hosts/engine/config_code.h"
#include "probes/hosts/engine/engine_host.h"

namespace culprit::probes {
namespace {

using engine::Tensor;
using engine::Value;

/// Gathers the storages that some tensors keep alive, themselves and through their graphs.
class Census {
 public:
  explicit Census(Sites& sites) : sites_(sites) {}

  void add(const Tensor& tensor, Allocation::Role role = Allocation::Role::Other) {
    if (!tensor) return;
    add_storage(tensor, role, tensor.requires_grad());
    std::vector<const engine::Node*> open{(tensor->base ? tensor->base : tensor)->history.node.get()};
    while (!open.empty()) {
      const engine::Node* node = open.back();
      open.pop_back();
      if (node == nullptr || !seen_.insert(node).second) continue;
      for (const engine::SavedTensor& saved : node->saved) {
        if (saved.value) add_storage(saved.value, Allocation::Role::Other, true);
      }
      for (const engine::Node::Input& input : node->inputs) open.push_back(input.edge.node.get());
    }
  }

  std::vector<Allocation> allocations;

 private:
  void add_storage(const Tensor& tensor, Allocation::Role role, bool had_graph) {
    if (!seen_.insert(tensor->storage.get()).second) return;
    allocations.push_back({tensor->storage.get(), static_cast<std::int64_t>(tensor.buffer().bytes()),
                           sites_(tensor.buffer().written_at), tensor->storage->observer_note, role,
                           had_graph});
  }

  Sites& sites_;
  std::unordered_set<Handle> seen_;
};

/// The globals, and the members of modules.
std::vector<std::pair<std::string, Value>> variables_of(engine::Run& run) {
  std::vector<std::pair<std::string, Value>> variables;
  for (const auto& [name, value] : run.interpreter().globals()) variables.emplace_back(name.text(), value);
  for (const auto& module : run.inventory().modules()) {
    for (const auto& [name, value, role] : module->members())
      variables.emplace_back(module->path.text() + "." + name.text(), value);
  }
  return variables;
}

}  // namespace

std::vector<Allocation> EngineHost::allocations() {
  Census census(sites);
  run.inventory().for_each_state([&](const Tensor& state) {
    if (state->history.node) return;  // A buffer that has a graph is a result like any other.
    census.add(state, Allocation::Role::Parameter);
    census.add(state->grad, Allocation::Role::Gradient);
  });
  for (const auto& optimizer : run.inventory().optimizers()) {
    for (const Tensor& moment : optimizer->moments()) census.add(moment, Allocation::Role::OptimizerState);
  }
  for (const auto& [name, value] : variables_of(run))
    engine::for_each_tensor(value, [&](const Tensor& tensor) { census.add(tensor); });
  census.add(Tensor(last_activation_.lock()));
  return std::move(census.allocations);
}

std::vector<Container> EngineHost::containers() {
  std::vector<Container> found;
  for (const auto& [name, value] : variables_of(run)) {
    Container container{name};
    engine::for_each_tensor(value, [&](const Tensor& tensor) {
      container.storages.push_back(tensor->storage.get());
      container.bytes += tensor.numel() * static_cast<std::int64_t>(kernels::size_of(tensor.dtype()));
      container.holds_graphs |= tensor.requires_grad() && !tensor->leaf_requires_grad;
    });
    if (!container.storages.empty()) found.push_back(std::move(container));
  }
  return found;
}

std::optional<CallSite> EngineHost::filled_at(const std::string& container, const CallSite& /*made_at*/) {
  const Location* statement = statement_that_fills(run.config(), container.substr(container.rfind('.') + 1));
  return statement != nullptr ? std::optional(sites({.where = statement})) : std::nullopt;
}

void EngineHost::on_out_of_memory(std::size_t bytes) {
  // Between ticks, only a checkpoint of our own takes memory.
  if (!is_in_tick_) return;
  debugger.emit(AllocationFailed{here(), static_cast<std::int64_t>(bytes), is_on_gpu(), allocations()});
}

}  // namespace culprit::probes
