#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::engine::ops {

/// Differentiable. `widths` holds a pair for each axis, from the last axis back. A negative width crops.
Tensor pad_constant(const Tensor& input, const Dims& widths, double value = 0);

/// How a convolution with `padding='same'` pads, in that order.
Dims same_padding(const Dims& kernel, const Dims& dilation);

}  // namespace culprit::engine::ops
