#include "probes/hosts/engine/summary.h"

#include <algorithm>
#include <map>
#include <set>

#include "engine/autograd/node.h"
#include "engine/run/run.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/observer.h"
#include "engine/tensor/usage.h"
#include "engine/values/containers.h"

namespace culprit::probes {
namespace {

using namespace engine;

std::size_t bytes_of(const Tensor& tensor) { return tensor.numel() * size_of(tensor.dtype()); }

class Summarizer : public Observer {
 public:
  explicit Summarizer(const Inventory& inventory) : inventory_(inventory) {}

  void on_module(Module& module, const Value& output) override {
    if (module.path == Symbol() || ++calls_[module.path.text()] > 1) return;
    std::vector<LayerSummary>& layers = summary.layers;
    LayerSummary layer{module.path.text(), module.type_name(), context().module_depth - 1};
    for_each_tensor(output, [&](const Tensor& tensor) { layer.outputs.push_back(tensor.shape()); });
    for (const Module::Member& member : module.members()) {
      if (member.role == Module::Role::Parameter && member.value.is_tensor())
        layer.parameters += member.value.tensor().numel();
    }
    // A module returns after its children, and is listed before them: right behind whatever last returned
    // at its own depth or above.
    std::size_t place = 0;
    for (const auto& [depth, end] : ends_) place = std::max(place, depth <= layer.depth ? end : 0);
    ends_[layer.depth] = layers.size() + 1;
    layers.insert(layers.begin() + place, std::move(layer));
  }

  void on_backward(std::span<const Tensor> /*roots*/, std::span<Node* const> order) override {
    std::set<const Buffer*> counted;
    inventory_.for_each_state([&](const Tensor& state) { counted.insert(&state.buffer()); });
    std::size_t bytes = 0;
    for (const Node* node : order) {
      for (const SavedTensor& saved : node->saved) {
        if (saved.value && counted.insert(&saved.value.buffer()).second)
          bytes += saved.value.buffer().bytes();
      }
    }
    summary.saved_for_backward = std::max(summary.saved_for_backward, bytes);
  }

  void add_up() {
    for (LayerSummary& layer : summary.layers) layer.calls = calls_[layer.module];
    std::set<const TensorImpl*> counted;
    inventory_.for_each_state([&](const Tensor& state) {
      if (!counted.insert(state.impl().get()).second) return;
      summary.state += bytes_of(state);
      summary.parameters += state->is_parameter ? state.numel() : 0;
      summary.trainable += state.requires_grad() ? state.numel() : 0;
      summary.gradients += state.requires_grad() ? bytes_of(state) : 0;
    });
  }

  Summary summary;

 private:
  const Inventory& inventory_;
  std::map<std::string, std::int64_t> calls_;
  std::map<int, std::size_t> ends_;  ///< By depth: how many layers were listed when one last returned there.
};

}  // namespace

Summary summarize(const Config& config, kernels::Backend& backend) {
  Run run(config, backend, {.shapes_only = true});
  Summarizer summarizer(run.inventory());
  Summary& summary = summarizer.summary;
  run.context().observers.push_back(&summarizer);
  memory_usage.peak = memory_usage.now;
  if (!run.finished()) {
    summary.phase = config.phases.front().name;
    summary.batch_size = std::ssize(run.rows_at(run.cursor().moment));
  }
  try {
    while (!run.finished() && run.cursor().steps_completed == 0) run.advance();
  } catch (const ModelError& error) {
    summary.refusal = error.what();
  }
  summary.peak = memory_usage.peak;
  summarizer.add_up();
  return summary;
}

}  // namespace culprit::probes
