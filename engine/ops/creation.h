// New tensors. Tensor::empty() and Tensor::full() make the plainest ones.
#pragma once

#include "engine/values/value.h"
#include "kernels/table/random.h"

namespace culprit::engine::ops {

using kernels::Distribution;

inline Tensor zeros(const Dims& shape, DType dtype) { return Tensor::full(shape, 0, dtype); }
/// Laid out like `model`.
Tensor full_like(const Tensor& model, double value, std::optional<DType> dtype = {});

/// A number, which must fit, or a tensor without axes, as a tensor of this dtype. Differentiable.
Tensor scalar_tensor(const Value& value, DType dtype);

/// A tensor from a number, a tensor, or nested lists of them, as `torch.tensor` makes one. Always a copy.
Tensor tensor_from(const Value& data, std::optional<DType> dtype = {});

/// A new tensor as a leaf, for the ops that take `requires_grad`.
Tensor leaf(Tensor tensor, bool requires_grad);

/// start, start + step, ...: `count` of them.
Tensor arange(std::int64_t count, DType dtype = DType::Int64, double start = 0, double step = 1);

/// A sequence of the run's generator that nothing else has used.
kernels::RandomStream next_stream();
/// kernels::Distribution says what `a` and `b` mean.
Tensor random(Distribution distribution, const Dims& shape, DType dtype, double a = 0, double b = 1);
Tensor randperm(std::int64_t count);

}  // namespace culprit::engine::ops
