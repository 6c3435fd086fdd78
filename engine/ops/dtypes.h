// Type promotion and casts.
#pragma once

#include <string_view>

#include "engine/values/value.h"

namespace culprit::engine::ops {

/// A tensor or a Python number.
using Operand = Value;

DType promote_types(DType a, DType b);

/// The dtype of an elementwise result. A number, or a tensor without axes, counts only if it is of a
/// higher kind (bool, integer, floating) than the rest. Operands that are None are skipped.
DType result_type(std::initializer_list<Operand> operands);

/// `dtype` if it is floating, and otherwise float32.
inline DType floating(DType dtype) { return kernels::is_floating(dtype) ? dtype : DType::Float32; }

/// The name in PyTorch's messages, such as "Float" or "Long".
std::string_view scalar_name(DType dtype);

/// Refuses integers and booleans: "\"kernel\" not implemented for 'Long'".
void check_floating(const Tensor& input, std::string_view kernel);

/// The dtype that sums and products have: int64 for integers and booleans.
inline DType accumulated(DType dtype) { return kernels::is_floating(dtype) ? dtype : DType::Int64; }

/// The dtype for intermediate values, which is float32 for the half types.
inline DType widened(DType dtype) { return kernels::is_half(dtype) ? DType::Float32 : dtype; }

/// The largest finite value.
double largest_value(DType dtype);

/// Refuses a number that `dtype` cannot hold, such as -1e9 for float16.
void check_fits(double value, DType dtype);

/// Differentiable. The tensor itself if it has that dtype already.
Tensor cast(const Tensor& input, DType dtype);

}  // namespace culprit::engine::ops
