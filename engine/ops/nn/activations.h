#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::engine::ops {

// These are differentiable.
Tensor log_sigmoid(const Tensor& input);
Tensor softmax(const Tensor& input, std::int64_t axis);
Tensor log_softmax(const Tensor& input, std::int64_t axis);

}  // namespace culprit::engine::ops
