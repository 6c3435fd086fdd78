#pragma once

#include "engine/values/value.h"

namespace culprit::engine::ops {

/// `input[index]`, where the index is an integer, a Slice, None, Ellipsis, a tensor, a list, or a tuple of
/// those. Differentiable.
Tensor get_item(const Tensor& input, const Value& index);

/// `input[index] = value`
void set_item(const Tensor& input, const Value& index, const Value& value);

}  // namespace culprit::engine::ops
