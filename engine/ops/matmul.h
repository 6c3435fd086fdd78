#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::engine::ops {

/// Differentiable: `a @ b`.
Tensor matmul(const Tensor& a, const Tensor& b);

/// Differentiable: beta * addend + alpha * a @ b, for two matrices. `addend` may be undefined.
Tensor addmm(const Tensor& addend, const Tensor& a, const Tensor& b, double beta = 1, double alpha = 1);

/// The bare kernel, for operands that are known to fit and have at least two axes. It records no gradient.
Tensor matrix_product(const Tensor& a, const Tensor& b, double alpha = 1, const Tensor& addend = {},
                      double beta = 1);

}  // namespace culprit::engine::ops
