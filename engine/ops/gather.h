// Reads and writes at the positions that a tensor holds.
#pragma once

#include <string_view>

#include "engine/tensor/tensor.h"
#include "kernels/table/indexing.h"

namespace culprit::engine::ops {

using kernels::ScatterOp;

// These are differentiable, and check the range of `index`.
Tensor gather(const Tensor& input, std::int64_t dim, const Tensor& index);
Tensor index_select(const Tensor& input, std::int64_t dim, const Tensor& index);
Tensor index_add(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source,
                 double alpha = 1);

/// A copy of `input` with `source` assigned or added at `index`, which it trusts. Differentiable. The last
/// two are tensors that PyTorch saves though the gradient does not read them.
Tensor scattered(ScatterOp op, const Tensor& input, int axis, const Tensor& index, const Tensor& source,
                 std::span<const Tensor> index_made_from = {}, const Tensor& saved_for_source = {});
/// The same, written into `result`, which holds the values of `input` already and has no history.
Tensor scattered_into(Tensor result, ScatterOp op, const Tensor& input, int axis, const Tensor& index,
                      const Tensor& source, std::span<const Tensor> index_made_from = {},
                      const Tensor& saved_for_source = {});

/// Its counterpart: gather_values() with a gradient.
Tensor gathered(const Tensor& input, int axis, const Tensor& index, const Dims& shape,
                const std::vector<Tensor>& also_saved = {});

/// Int64. With `classes` = -1 there is one more than the largest.
Tensor one_hot(const Tensor& input, std::int64_t classes);

/// The row-major positions of the elements that are not zero. Waits for the device.
Tensor nonzero_positions(const Tensor& input);

/// The checks of gather and scatter, and of the ops that take a list of positions, such as index_select.
void check_gather_index(std::string_view op, const Tensor& input, int axis, const Tensor& index);
void check_index_list(std::string_view op, const Tensor& input, int axis, const Tensor& index,
                      bool from_end = false);

// The bare kernels, which trust `index` and record no gradient. `index` has the rank of the other operands,
// and broadcasts off the axis.
Tensor gather_values(const Tensor& input, int axis, const Tensor& index, const Dims& shape);
void gather_into(const Tensor& out, const Tensor& input, int axis, const Tensor& index);
void scatter_values(ScatterOp op, const Tensor& out, int axis, const Tensor& index, const Tensor& source);
/// The gradient of gather_values(), for an input of this shape.
Tensor scatter_gradient(const Tensor& grad, int axis, const Tensor& index, const Dims& shape);

/// A list of positions as such an index: size 1 on every axis but one.
Tensor along_axis(const Tensor& positions, int axis, int rank);

}  // namespace culprit::engine::ops
