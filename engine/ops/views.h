// Differentiable ops that change how values are addressed. Axes and positions may be negative.
#pragma once

#include <functional>

#include "engine/tensor/tensor.h"

namespace culprit::engine::ops {

/// One size may be -1.
Tensor view(const Tensor& input, const Dims& shape);
/// A view where the strides allow one, and otherwise a copy.
Tensor reshape(const Tensor& input, const Dims& shape);
Tensor flatten(const Tensor& input, std::int64_t first = 0, std::int64_t last = -1);
Tensor squeeze(const Tensor& input, std::int64_t axis);
Tensor unsqueeze(const Tensor& input, std::int64_t axis);
Tensor permute(const Tensor& input, const Dims& axes);
Tensor move_axis(const Tensor& input, std::int64_t from, std::int64_t to);
Tensor transpose(const Tensor& input, std::int64_t a, std::int64_t b);
/// A size of -1 keeps the input's.
Tensor expand(const Tensor& input, const Dims& shape);

/// `count` positions along an axis, `step` apart.
Tensor narrow(const Tensor& input, std::int64_t dim, std::int64_t start, std::int64_t count,
              std::int64_t step = 1);
Tensor select(const Tensor& input, std::int64_t dim, std::int64_t position);
/// Windows along an axis, as a new last axis.
Tensor unfold(const Tensor& input, std::int64_t dim, std::int64_t size, std::int64_t step);
Tensor diagonal(const Tensor& input, std::int64_t offset = 0, std::int64_t a = 0, std::int64_t b = 1);

std::vector<Tensor> split(const Tensor& input, const std::vector<std::int64_t>& sizes, std::int64_t dim);
std::vector<Tensor> chunk(const Tensor& input, std::int64_t chunks, std::int64_t dim);
std::vector<Tensor> unbind(const Tensor& input, std::int64_t dim);

/// Gives another shape to a contiguous result that nothing else holds. It is not a view, so it may be
/// written in place like any new tensor.
Tensor reshape_result(const Tensor& result, const Dims& shape);
/// Whether view() would accept this shape, which has no -1.
bool is_viewable(const Tensor& input, const Dims& shape);

/// The view with this geometry, and the function that takes a gradient back to the input's shape.
Tensor strided_view(const Tensor& input, const Dims& shape, const Dims& strides, std::int64_t offset,
                    std::function<Tensor(const Tensor& grad, const Dims& input_shape)> gradient);

/// Fills a new tensor, of any dtype and layout, with the input's values.
Tensor copied_into(Tensor copy, const Tensor& input);
/// A row-major copy.
Tensor packed_copy(const Tensor& input);
/// A copy that keeps the order of axes in memory.
Tensor clone(const Tensor& input);
/// The tensor itself if its strides are row-major, and otherwise such a copy.
Tensor contiguous(const Tensor& input);

}  // namespace culprit::engine::ops
