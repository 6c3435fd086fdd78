// Differentiable functions of one tensor. For the others, call the declaration: `op("erf")(x)`.
#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::engine::ops {

Tensor neg(const Tensor& input);
Tensor abs(const Tensor& input);
Tensor sign(const Tensor& input);
Tensor square(const Tensor& input);
Tensor reciprocal(const Tensor& input);
Tensor sqrt(const Tensor& input);
Tensor rsqrt(const Tensor& input);
Tensor exp(const Tensor& input);
Tensor log(const Tensor& input);
Tensor log1p(const Tensor& input);
Tensor sigmoid(const Tensor& input);
Tensor tanh(const Tensor& input);

}  // namespace culprit::engine::ops
