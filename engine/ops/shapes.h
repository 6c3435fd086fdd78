// The rules for axes and broadcasting that all ops share. They throw OpError.
#pragma once

#include "engine/tensor/tensor.h"
#include "engine/values/value.h"

namespace culprit::engine::ops {

/// `axis` counted from the front. A tensor without axes takes 0 and -1, as in PyTorch.
int wrap_axis(std::int64_t axis, int rank);

/// Each axis wrapped, in the order given. None may come twice.
Dims wrap_axes(const Dims& axes, int rank);

/// 0, 1, ..., rank - 1
Dims all_axes(int rank);

inline bool has_axis(const Dims& axes, std::int64_t axis) { return std::ranges::count(axes, axis) > 0; }

/// The permutation that undoes `order`.
Dims inverse_order(const Dims& order);

/// Refuses a shape that no tensor can have.
void check_sizes(const Dims& shape);

Dims broadcast_shapes(const Dims& a, const Dims& b);

/// Refuses a `shape` that does not broadcast to exactly `target`.
void check_expands_to(const Dims& shape, const Dims& target);

/// `shape` with another size on one axis.
inline Dims with_size(Dims shape, int axis, std::int64_t size) {
  shape[axis] = size;
  return shape;
}

/// The sizes of the axes from `first` up to `last`.
inline Dims sizes_between(const Dims& shape, int first, int last) {
  return {shape.begin() + first, shape.begin() + last};
}

inline Dims joined(Dims front, const Dims& back) {
  for (const std::int64_t size : back) front.push_back(size);
  return front;
}

/// For a kernel that works along an axis: a tensor without axes is aliased as [1].
inline Tensor with_an_axis(const Tensor& tensor) {
  return tensor.dim() > 0 ? tensor : tensor.alias({1}, {1}, tensor.offset());
}

/// An int or a tensor without axes, where an argument is either one integer or several.
inline bool is_one_integer(const Value& value) {
  return value.is_integer() || (value.is_tensor() && value.tensor().dim() == 0);
}

}  // namespace culprit::engine::ops
