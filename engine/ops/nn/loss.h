#pragma once

#include "engine/values/value.h"

namespace culprit::engine::ops {

enum class Reduction : std::uint8_t { None, Mean, Sum };

/// `size_average` and `reduce` are the older spelling, and win if either is given.
Reduction reduction_of(const std::string& name, const Value& size_average = {}, const Value& reduce = {});

/// Differentiable.
Tensor reduced(const Tensor& losses, Reduction reduction);

}  // namespace culprit::engine::ops
