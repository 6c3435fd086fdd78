#include "engine/autograd/in_place.h"

#include <algorithm>

#include "engine/autograd/tape.h"
#include "engine/autograd/view_history.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/observer.h"

namespace culprit::engine {
namespace {

using ViewKind = TensorImpl::ViewKind;

void check_distinct_elements(const Tensor& target) {
  for (int axis = 0; axis < target.dim(); ++axis) {
    if (target.strides()[axis] == 0 && target.shape()[axis] > 1) {
      refuse("more than one element of the written-to tensor refers to a single memory location");
    }
  }
}

void check_history_allows_write(const Tensor& target) {
  if (!context().modes.grad) return;
  const Tensor& owner = target->base ? target->base : target;
  if (target->leaf_requires_grad || owner->leaf_requires_grad) throw LeafWriteError(target);
  if (!owner.requires_grad() || target->view_kind == ViewKind::Plain) return;
  OpError error(
      target->view_kind == ViewKind::OneOfMany
          ? "this view is one of several that an op returned, and cannot be modified in place"
          : "a view was created in no_grad mode and is being modified in place with grad mode enabled");
  error.hint = "use the out-of-place op, or clone() the view first";
  throw error;
}

void check_writable(const Tensor& target) {
  check_distinct_elements(target);
  check_history_allows_write(target);
}

/// Whether the elements lie side by side, in any order.
bool is_dense(const Tensor& tensor) {
  std::int64_t span = 1;
  for (int axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.size(axis) > 1 && tensor.strides()[axis] == 0) return false;
    span += (tensor.size(axis) - 1) * tensor.strides()[axis];
  }
  return span == tensor.numel() && span > 0;
}

int kind_of(DType dtype) { return dtype == DType::Bool ? 0 : kernels::is_floating(dtype) ? 2 : 1; }

/// The saves that an op made of its own result.
std::vector<SavedTensor*> saves_of(const Tensor& result) {
  std::vector<SavedTensor*> saves;
  if (!result->history.node) return saves;
  for (SavedTensor& saved : result->history.node->saved) {
    if (saved.value && saved.value->storage == result->storage && saved.value.shape() == result.shape()) {
      saves.push_back(&saved);
    }
  }
  return saves;
}

/// The target's present values and history, in a tensor that the coming write will not disturb.
Tensor old_value_of(const Tensor& target) {
  if (!context().modes.grad) return target.detach();
  Tensor old;
  if (target.fills_storage()) {
    // The write will give the target another buffer, so this one can stay as it is.
    old = target.detach();
    old->storage =
        std::make_shared<Storage>(Storage{target->storage->buffer, target->storage->channels_last});
    old->version = std::make_shared<Version>();
  } else {
    old = copy_of(target);
  }
  old->history = gradient_edge(target);
  old->name = target->name;
  return old;
}

/// Hands the result's buffer over where nothing else can see it, which saves a pass over the values.
void store(const Tensor& target, const Tensor& result, std::size_t saves) {
  if (!target.fills_storage()) {
    copy_values(target, result->storage == target->storage ? copy_of(result) : result);
    return;
  }
  Tensor donor = result;
  const bool unseen = result.impl().use_count() == 2 && result->storage.use_count() == 1 + saves &&
                      result->storage->buffer.use_count() == 1;
  if (!unseen || !result.fills_storage() || result.dtype() != target.dtype() ||
      result.shape() != target.shape() || result.strides() != target.strides()) {
    donor = Tensor::empty_like(target);
    copy_values(donor, result);
  }
  target->storage->buffer = donor->storage->buffer;
  target->storage->channels_last = donor->storage->channels_last;
}

/// The edge of a tensor like `target` whose values all came from `source`.
Edge replacement_edge(const Tensor& target, const Tensor& source) {
  Tape tape{target, source};
  if (!tape) return {};
  const Tensor replaced = target.detach();
  tape.record(replaced, [](Backward& back) {
    if (back.needs(0))
      back.give(0, Tensor::full({}, 0, back.input_dtype(0)).broadcast_to(back.input_shape(0)));
    if (back.needs(1)) back.give(1, back.grad());
  });
  return replaced->history;
}

}  // namespace

Tensor make_view(const Tensor& source, const Dims& shape, const Dims& strides, std::int64_t offset,
                 ViewKind kind) {
  Tensor view = source.alias(shape, strides, offset);
  view->base = source->base && !source->leaf_requires_grad ? source->base : source;
  view->view_kind = std::max(kind, source->view_kind);
  if (!context().modes.grad && source.requires_grad()) view->view_kind = ViewKind::MadeWithoutGrad;
  view->history_version = view->version->number;
  return view;
}

void check_no_partial_overlap(const Tensor& target, const Tensor& operand) {
  // Like PyTorch, it looks no closer at tensors with gaps.
  if (target->storage != operand->storage || !is_dense(target) || !is_dense(operand)) return;
  const std::int64_t ahead = operand.offset() - target.offset();
  if (ahead >= target.numel() || -ahead >= operand.numel()) return;
  if (ahead == 0 && target.numel() == operand.numel() && target.strides() == operand.strides()) return;
  OpError error(
      "unsupported operation: some elements of the input tensor and the written-to tensor refer to a single "
      "memory location");
  error.hint = "clone() the operand first";
  throw error;
}

void apply_in_place(const Tensor& target, const std::function<Tensor(const Tensor&)>& compute) {
  check_writable(target);
  const Tensor old = old_value_of(target);
  const Tensor result = compute(old);
  if (result.is(old)) return;  // As dropout in eval mode does, it has written nothing.
  if (result.dim() > target.dim() || result.numel() > target.numel()) {
    refuse("output with shape {} doesn't match the broadcast shape {}", target.shape(), result.shape());
  }
  if (kind_of(result.dtype()) > kind_of(target.dtype())) {
    refuse("result type {} can't be cast to the desired output type {}", result.dtype(), target.dtype());
  }
  const bool fits =
      result.requires_grad() && result.shape() == target.shape() && result.dtype() == target.dtype();
  Edge edge;
  if (context().modes.grad) edge = fits ? gradient_edge(result) : replacement_edge(target, result);

  const std::vector<SavedTensor*> saves = fits ? saves_of(result) : std::vector<SavedTensor*>();
  store(target, result, saves.size());
  note_write(target);
  for (SavedTensor* saved : saves) *saved = SavedTensor(target);
  if (edge.node) rebase_history(target, edge);
}

void overwrite(const Tensor& target, const Tensor& source) {
  check_writable(target);
  check_no_partial_overlap(target, source);
  const Edge edge = replacement_edge(target, source);
  const Tensor values = source->storage == target->storage ? copy_of(source) : source;
  if (target.fills_storage()) target.buffer().owes_zeros = false;
  copy_values(target, values);
  note_write(target);
  if (edge.node) rebase_history(target, edge);
}

void write_in_place(const Tensor& target, const std::function<Tensor()>& write) {
  check_writable(target);
  const Edge edge = gradient_edge(write());
  note_write(target);
  if (edge.node) rebase_history(target, edge);
}

void change_geometry(const Tensor& target, const std::function<Tensor(const Tensor&)>& view) {
  check_history_allows_write(target);
  const Tensor result = view(target);
  note_write(target);
  set_data(target, result);
  if (result->history.node) target->history = result->history;
  target->history_version = target->version->number;
}

void note_write(const Tensor& target, Writer writer) {
  const Write write{context().site, writer};
  context().notify(&Observer::on_write, target);
  target->storage->next_write.stamp(write);
  if (writer == Writer::FusedOptimizer) return;
  ++target->version->number;
  target->version->next_write.stamp(write);
}

void set_data(const Tensor& target, const Tensor& source) {
  if (target->leaf_requires_grad && !source.is_floating()) {
    refuse("data set to a tensor that requires gradients must be floating point");
  }
  target->storage = source->storage;
  target->dtype = source.dtype();
  target->shape = source.shape();
  target->strides = source.strides();
  target->offset = source.offset();
}

}  // namespace culprit::engine
