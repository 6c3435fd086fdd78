// Memory that the backward pass may write again, which saves a copy or a trip beyond the cache.
#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::engine {

/// Whether nothing else can see these values, so that they may be written or kept without a copy. A probe
/// that traces a step holds on to every buffer, so none of those is.
bool is_private(const Tensor& tensor);

/// Whether `tensor` is private, and could stand for Tensor::empty_like(model).
bool can_replace(const Tensor& tensor, const Tensor& model);

}  // namespace culprit::engine
