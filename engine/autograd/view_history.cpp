#include "engine/autograd/view_history.h"

#include "engine/autograd/tape.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"

namespace culprit::engine {
namespace {

/// Where a tensor lies in its storage. Laying two of these on one scratch buffer relates their elements.
struct Window {
  explicit Window(const Tensor& tensor)
      : shape(tensor.shape()), strides(tensor.strides()), offset(tensor.offset()) {}

  Tensor on(const Tensor& scratch) const { return scratch.alias(shape, strides, offset); }

  Dims shape, strides;
  std::int64_t offset;
};

Edge leaf_edge(const Tensor& leaf) {
  std::shared_ptr<Node> node = leaf->accumulator.lock();
  if (!node) {
    node = std::make_shared<Node>();
    node->leaf = leaf;
    leaf->accumulator = node;
  }
  return {node};
}

/// Derives a view's history afresh from its base's.
void refresh_history(const Tensor& view) {
  const Scoped recording(context().modes.grad, true);
  Tape tape{view->base};
  Window part(view);
  for (int axis = 0; axis < view.dim(); ++axis) {
    if (part.strides[axis] == 0) part.shape[axis] = 1;
  }
  tape.record(view, [whole = Window(view->base), part, count = view.buffer().count()](Backward& back) {
    const Tensor scratch = Tensor::full({count}, 0, back.grad().dtype());
    copy_values(part.on(scratch), sum_to(back.grad(), part.shape));
    back.give(0, whole.on(scratch));
  });
  view->history_version = view->version->number;
}

}  // namespace

Edge gradient_edge(const Tensor& tensor) {
  if (tensor->leaf_requires_grad) return leaf_edge(tensor);
  const bool stale = !tensor->history.node || tensor->history_version != tensor->version->number;
  if (stale && tensor->base && tensor->base.requires_grad() && tensor.requires_grad())
    refresh_history(tensor);
  return tensor->history;
}

void rebase_history(const Tensor& target, const Edge& edge) {
  if (!target->base) {
    target->history = edge;
    return;
  }
  const Tensor written = target.detach();
  written->history = edge;
  Tape tape{target->base, written};
  tape.save_number();  // Nothing is saved, but PyTorch frees this node as if something were.
  tape.record(target->base, [whole = Window(target->base), part = Window(target),
                             count = target.buffer().count()](Backward& back) {
    const Tensor scratch = Tensor::empty({count}, back.grad().dtype());
    copy_values(whole.on(scratch), back.grad());
    back.give(1, copy_of(part.on(scratch)));
    if (!back.needs(0)) return;
    fill_values(part.on(scratch), 0);
    back.give(0, whole.on(scratch));
  });
}

}  // namespace culprit::engine
