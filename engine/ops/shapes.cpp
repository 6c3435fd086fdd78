#include "engine/ops/shapes.h"

#include "engine/tensor/errors.h"

namespace culprit::engine::ops {

int wrap_axis(std::int64_t axis, int rank) {
  rank = std::max(rank, 1);
  if (axis < -rank || axis >= rank) {
    refuse("Dimension out of range (expected to be in range of [{}, {}], but got {})", -rank, rank - 1, axis);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims wrap_axes(const Dims& axes, int rank) {
  Dims wrapped;
  for (const std::int64_t given : axes) {
    const int axis = wrap_axis(given, rank);
    if (has_axis(wrapped, axis)) refuse("dim {} appears multiple times in the list of dims", axis);
    wrapped.push_back(axis);
  }
  return wrapped;
}

Dims all_axes(int rank) {
  Dims axes;
  while (axes.size() < rank) axes.push_back(axes.size());
  return axes;
}

Dims inverse_order(const Dims& order) {
  Dims inverse = order;
  for (int axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

void check_sizes(const Dims& shape) {
  double elements = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) refuse("Trying to create tensor with negative dimension {}: {}", size, shape);
    elements *= static_cast<double>(size);
  }
  if (elements > 0x1p59) refuse("Storage size calculation overflowed with sizes={}", shape);
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims shape = a.size() >= b.size() ? a : b;
  for (int back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const std::int64_t left = a[a.size() - back], right = b[b.size() - back];
    if (left != right && left != 1 && right != 1) {
      refuse("The size of tensor a ({}) must match the size of tensor b ({}) at non-singleton dimension {}",
             left, right, shape.size() - back);
    }
    shape[shape.size() - back] = left == 1 ? right : left;
  }
  return shape;
}

void check_expands_to(const Dims& shape, const Dims& target) {
  const int added = target.size() - shape.size();
  if (added < 0) {
    refuse(
        "expand({}, size={}): the number of sizes provided ({}) must be greater or equal to the number of "
        "dimensions in the tensor ({})",
        shape, target, target.size(), shape.size());
  }
  for (int axis = target.size() - 1; axis >= added; --axis) {
    if (const std::int64_t size = shape[axis - added]; size != 1 && size != target[axis]) {
      refuse(
          "The expanded size of the tensor ({}) must match the existing size ({}) at non-singleton dimension "
          "{}. Target sizes: {}. Tensor sizes: {}",
          target[axis], size, axis, target, shape);
    }
  }
}

}  // namespace culprit::engine::ops
