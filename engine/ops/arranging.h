// Differentiable ops that copy values into a new arrangement.
#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::engine::ops {

Tensor cat(const std::vector<Tensor>& tensors, std::int64_t axis = 0);
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t axis = 0);
Tensor flip(const Tensor& input, const Dims& axes);
Tensor repeat(const Tensor& input, const Dims& repeats);
/// Repeats each element along `axis`, next to itself.
Tensor repeat_each(const Tensor& input, std::int64_t repeats, std::int64_t axis);
Tensor tril(const Tensor& input, std::int64_t diagonal = 0);
Tensor triu(const Tensor& input, std::int64_t diagonal = 0);

}  // namespace culprit::engine::ops
