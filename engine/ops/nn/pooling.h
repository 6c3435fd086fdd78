#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::engine::ops {

/// Differentiable: averages a batch of images down, or repeats it up, to these spatial sizes.
Tensor adaptive_average(const Tensor& images, const Dims& sizes);

}  // namespace culprit::engine::ops
