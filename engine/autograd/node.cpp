#include "engine/autograd/node.h"

#include "engine/tensor/context.h"

namespace culprit::engine {

SavedTensor::SavedTensor(const Tensor& tensor)
    : value(tensor.detach()),
      version(tensor->version->number),
      versioned_write(tensor->version->next_write.watch()),
      any_write(tensor->storage->next_write.watch()) {
  value->name = tensor->base ? tensor->base->name : tensor->name;
}

Node::Node() : site(context().site), sequence(++count) {}

// A loop, because the graph of an unrolled RNN is too deep for destructors that call each other.
Node::~Node() {
  std::vector<std::shared_ptr<Node>> orphans;
  const auto adopt_inputs = [&](Node& node) {
    for (Input& input : node.inputs) {
      std::shared_ptr<Node> parent = std::move(input.edge.node);
      if (parent.use_count() == 1) orphans.push_back(std::move(parent));
    }
  };
  adopt_inputs(*this);
  while (!orphans.empty()) {
    const std::shared_ptr<Node> orphan = std::move(orphans.back());
    orphans.pop_back();
    adopt_inputs(*orphan);
  }
}

}  // namespace culprit::engine
