#include "engine/tensor/basic.h"

#include "engine/tensor/launch.h"

namespace culprit::engine {
namespace {

bool is_stored_with(const Tensor& tensor, const Dims& strides) {
  const kernels::Array array = physical_array(tensor);
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (array.shape[axis] > 1 && array.strides[axis] != strides[axis]) return false;
  }
  return true;
}

Tensor copied_into(Tensor copy, const Tensor& tensor) {
  copy_values(copy, tensor);
  return copy;
}

}  // namespace

void copy_values(const Tensor& to, const Tensor& from) {
  const Tensor source = from.shape() == to.shape() ? from : from.broadcast_to(to.shape());
  launch(kernels::Copy{.out = write(to), .in = read(source)});
}

void fill_values(const Tensor& tensor, double value) { launch(kernels::Fill{write(tensor), value}); }

void add_values(const Tensor& to, const Tensor& from) {
  const kernels::Array addend = read(from);
  const kernels::Array sum = update(to);
  launch(kernels::Map{kernels::MapOp::Add, sum, sum, addend});
}

Tensor copy_of(const Tensor& tensor, std::optional<DType> dtype) {
  return copied_into(Tensor::empty_like(tensor, dtype), tensor);
}

Tensor row_major(const Tensor& tensor) {
  if (is_stored_with(tensor, contiguous_strides(tensor.shape()))) return tensor;
  return copied_into(Tensor::empty(tensor.shape(), tensor.dtype()), tensor);
}

Tensor channels_last(const Tensor& tensor) {
  if (is_stored_with(tensor, channels_last_strides(tensor.shape()))) return tensor;
  return copied_into(Tensor::empty_channels_last(tensor.shape(), tensor.dtype()), tensor);
}

Tensor sum_to(const Tensor& tensor, const Dims& shape) {
  if (tensor.shape() == shape) return tensor;
  Dims kept = shape;
  while (kept.size() < tensor.dim()) kept.insert(0, 1);
  Tensor sum = Tensor::empty(shape, tensor.dtype());
  const Tensor folded = sum.alias(kept, contiguous_strides(kept), 0);
  launch(kernels::Reduce{kernels::ReduceOp::Sum, write(folded), read(tensor)});
  return sum;
}

}  // namespace culprit::engine
