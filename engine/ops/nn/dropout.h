#pragma once

#include "engine/tensor/tensor.h"
#include "kernels/table/random.h"

namespace culprit::engine::ops {

/// Refuses a `p` outside [0, 1].
void check_dropout(double p);

/// The bare kernel: the same stream drops the same elements. It records no gradient.
Tensor drop_values(const Tensor& input, double p, const kernels::RandomStream& stream);

/// Differentiable. The tensor itself if `p` is 0.
Tensor dropout(const Tensor& input, double p);

}  // namespace culprit::engine::ops
