// What several families of nn ops share.
#pragma once

#include <functional>

#include "engine/ops/dtypes.h"
#include "engine/tensor/errors.h"

namespace culprit::engine::ops {

using OptionalTensor = std::optional<Tensor>;

inline Tensor or_undefined(const OptionalTensor& tensor) { return tensor.value_or(Tensor()); }

/// For an op that we compose but PyTorch runs as one: makes a write to any of `tensors` the fault that it
/// is there. `result` must be new. Returns it.
Tensor also_saving(Tensor result, std::initializer_list<Tensor> tensors);

/// Refuses an input that the running layer would take if its `argument` were `needed`.
[[noreturn]] void refuse_misfit(std::string argument, std::int64_t needed, const std::string& message);

/// For an option that PyTorch has and we lack. That is no fault of the model's, so it is an InputError.
[[noreturn]] void unsupported(std::string_view what);

/// "expected scalar type Float but found Double". `tensor` may be undefined.
void check_dtype(const Tensor& tensor, DType expected);

/// A size given once or for each of `rank` axes, such as a stride.
Dims per_axis(const Dims& given, int rank, std::string_view name);

/// The axes after the batch and the channels.
inline Dims spatial(const Dims& shape) { return {shape.begin() + 2, shape.end()}; }
Dims image_shape(std::int64_t batch, std::int64_t channels, const Dims& sizes);

/// Stored channels-last, which users see only if they saw it in `input`, as in PyTorch.
Tensor empty_image(const Dims& shape, const Tensor& input);
/// The same, but stored channels-first if `input` is.
Tensor empty_image_like(const Dims& shape, const Tensor& input);

/// Runs an op on images with `rank` spatial axes, adding a batch axis if `input` has none.
Tensor with_batch_axis(const Tensor& input, int rank, std::string_view name,
                       const std::function<Tensor(const Tensor&)>& compute);

/// As a matrix whose rows hold the last `axes` axes, outside any graph: an alias if the strides allow one.
Tensor as_rows(const Tensor& tensor, int axes = 1);

}  // namespace culprit::engine::ops
