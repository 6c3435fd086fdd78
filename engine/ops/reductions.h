// Axes may be negative, and no axes means all of them.
#pragma once

#include "engine/tensor/tensor.h"
#include "kernels/table/reduction.h"

namespace culprit::engine::ops {

using kernels::ReduceOp;

/// The axes that a reduction folds in a tensor of some shape.
class Fold {
 public:
  Fold(const Dims& shape, const Dims& axes, bool keepdim);

  /// How many elements go into each one of the result.
  std::int64_t count() const { return count_; }

  /// The shape of the result.
  Dims result_shape() const;

  /// Launches the kernel. It records no gradient.
  Tensor reduce(ReduceOp op, const Tensor& input, std::optional<DType> dtype = {}, double divisor = 1) const;
  /// A result, or its gradient, with size 1 on the folded axes, so that it broadcasts against the input.
  Tensor restore(const Tensor& result) const;
  /// The same, repeated to the input's shape without a copy.
  Tensor spread(const Tensor& result) const { return restore(result).broadcast_to(shape_); }

 private:
  bool folds(int axis) const { return (axes_ >> axis & 1) != 0; }

  Dims shape_;
  unsigned axes_ = 0;
  bool keepdim_;
  std::int64_t count_ = 1;
};

/// The gradient of a maximum, minimum or median: shared evenly by the elements that equal the result.
Tensor share_among_equals(const Fold& fold, const Tensor& grad, const Tensor& input, const Tensor& result);

/// Running sums or products. It records no gradient.
Tensor cumulate(ReduceOp op, const Tensor& input, int axis, bool reverse = false);

// These are differentiable.
Tensor sum(const Tensor& input, const Dims& axes = {}, bool keepdim = false);
Tensor mean(const Tensor& input, const Dims& axes = {}, bool keepdim = false);
Tensor amax(const Tensor& input, const Dims& axes = {}, bool keepdim = false);
Tensor amin(const Tensor& input, const Dims& axes = {}, bool keepdim = false);
Tensor logsumexp(const Tensor& input, const Dims& axes, bool keepdim = false);
Tensor var(const Tensor& input, const Dims& axes, double correction, bool keepdim = false);
Tensor vector_norm(const Tensor& input, double order, const Dims& axes = {}, bool keepdim = false);
Tensor cumsum(const Tensor& input, std::int64_t axis);

}  // namespace culprit::engine::ops
