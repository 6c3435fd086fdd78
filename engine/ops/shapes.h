// The rules for axes and broadcasting that all ops share. They throw OpError.
#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::engine::ops {

/// `axis` counted from the front. A tensor without axes takes 0 and -1, as in PyTorch.
int wrap_axis(std::int64_t axis, int rank);

/// Each axis wrapped, in the order given. None may come twice.
Dims wrap_axes(const Dims& axes, int rank);

/// 0, 1, ..., rank - 1
Dims all_axes(int rank);

Dims broadcast_shapes(const Dims& a, const Dims& b);

/// Refuses a `shape` that does not broadcast to exactly `target`.
void check_expands_to(const Dims& shape, const Dims& target);

/// `shape` with another size on one axis.
inline Dims with_size(Dims shape, int axis, std::int64_t size) {
  shape[axis] = size;
  return shape;
}

}  // namespace culprit::engine::ops
