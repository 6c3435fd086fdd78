#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::engine::ops {

/// A mask to add to attention scores: -inf where the Bool `blocked` is true, and 0 elsewhere.
Tensor additive_mask(const Tensor& blocked, DType dtype);

/// The additive mask that keeps each query from the keys after it.
Tensor causal_mask(std::int64_t queries, std::int64_t keys, DType dtype);

}  // namespace culprit::engine::ops
