// The little arithmetic that autograd itself needs. None of it records gradients or bumps versions.
#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::engine {

/// Broadcasts `from` and converts its dtype.
void copy_values(const Tensor& to, const Tensor& from);
void fill_values(const Tensor& tensor, double value);
/// to += from, for one shape and dtype.
void add_values(const Tensor& to, const Tensor& from);

/// A new tensor laid out like `tensor`.
Tensor copy_of(const Tensor& tensor, std::optional<DType> dtype = {});
/// The tensor itself if its memory is row-major, and otherwise such a copy.
Tensor row_major(const Tensor& tensor);
/// The tensor itself if its memory is dense and channels-last, and otherwise such a copy.
Tensor channels_last(const Tensor& tensor);

/// Undoes broadcasting by summing.
Tensor sum_to(const Tensor& tensor, const Dims& shape);

}  // namespace culprit::engine
