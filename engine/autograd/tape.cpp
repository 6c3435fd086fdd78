#include "engine/autograd/tape.h"

#include <algorithm>

#include "engine/tensor/context.h"

namespace culprit::engine {

Tape::Tape(std::span<const Tensor> inputs) {
  const auto needs_gradient = [](const Tensor& input) { return input && input.requires_grad(); };
  if (!context().modes.grad || std::ranges::none_of(inputs, needs_gradient)) return;
  // The edges come first: finding one can make a node, and that must be older than ours.
  std::vector<Node::Input> edges;
  edges.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    edges.push_back(input ? Node::Input{gradient_edge(input), input.shape(), input.dtype()} : Node::Input());
  }
  node_ = std::make_shared<Node>();
  node_->inputs = std::move(edges);
}

Saved Tape::save(const Tensor& tensor) {
  if (!tensor) return {};
  node_->saved.emplace_back(tensor);
  return {static_cast<int>(node_->saved.size()) - 1};
}

void Tape::record(std::span<const Tensor> outputs, std::function<void(Backward&)> gradient) {
  node_->outputs = static_cast<int>(outputs.size());
  node_->gradient = std::move(gradient);
  for (int i = 0; i < node_->outputs; ++i) {
    if (outputs[i] && outputs[i].is_floating()) outputs[i]->history = {node_, i};
  }
}

}  // namespace culprit::engine
