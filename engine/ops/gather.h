// Reads and writes at the positions that a tensor holds.
#pragma once

#include "engine/tensor/tensor.h"
#include "kernels/table/indexing.h"

namespace culprit::engine::ops {

using kernels::ScatterOp;

// These are differentiable, and check the range of `index`.
Tensor gather(const Tensor& input, std::int64_t axis, const Tensor& index);
Tensor index_select(const Tensor& input, std::int64_t axis, const Tensor& index);
Tensor index_add(const Tensor& input, std::int64_t axis, const Tensor& index, const Tensor& source,
                 double alpha = 1);

/// Int64. With `classes` = -1 there is one more than the largest.
Tensor one_hot(const Tensor& input, std::int64_t classes);

// The bare kernels, which trust `index` and record no gradient. `index` has the rank of the other operands,
// and broadcasts off the axis.
Tensor gather_values(const Tensor& input, int axis, const Tensor& index, const Dims& shape);
void scatter_values(ScatterOp op, const Tensor& out, int axis, const Tensor& index, const Tensor& source);
/// The gradient of gather_values(), for an input of this shape.
Tensor scatter_gradient(const Tensor& grad, int axis, const Tensor& index, const Dims& shape);

/// A list of positions as such an index: size 1 on every axis but one.
Tensor along_axis(const Tensor& positions, int axis, int rank);

}  // namespace culprit::engine::ops
