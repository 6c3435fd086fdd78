// Differentiable ops that copy values into a new arrangement.
#pragma once

#include "engine/values/value.h"

namespace culprit::engine::ops {

/// The tensors of a call that takes either `f(a, b)` or `f([a, b])`.
std::vector<Tensor> tensors_among(const std::vector<Value>& arguments);

Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
Tensor flip(const Tensor& input, const Dims& axes);
Tensor repeat(const Tensor& input, const Dims& repeats);
/// Repeats each element along `axis`, next to itself.
Tensor repeat_each(const Tensor& input, std::int64_t repeats, std::int64_t axis);
Tensor tril(const Tensor& input, std::int64_t diagonal = 0);
Tensor triu(const Tensor& input, std::int64_t diagonal = 0);

}  // namespace culprit::engine::ops
