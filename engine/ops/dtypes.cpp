#include "engine/ops/dtypes.h"

#include <cfloat>
#include <cmath>

#include "engine/ops/views.h"
#include "engine/tensor/errors.h"
#include "engine/values/native.h"

namespace culprit::engine::ops {
namespace {

using Vote = std::optional<DType>;

/// The `weak` operands change the result only if they are of a higher kind than the `strong` ones.
Vote combine(Vote strong, Vote weak) {
  if (!strong || !weak) return strong ? strong : weak;
  if (kernels::is_floating(*strong)) return strong;
  return *strong == DType::Bool || kernels::is_floating(*weak) ? promote_types(*strong, *weak) : strong;
}

DType dtype_of_number(const Operand& number) {
  if (number.get_if<bool>() != nullptr) return DType::Bool;
  if (!number.is_number()) wrong_type("Tensor or number", number);
  return number.is_integer() ? DType::Int64 : DType::Float32;
}

}  // namespace

DType promote_types(DType a, DType b) {
  return a != b && kernels::is_half(a) && kernels::is_half(b) ? DType::Float32 : std::max(a, b);
}

DType result_type(std::initializer_list<Operand> operands) {
  Vote with_axes, without_axes, numbers;
  for (const Operand& operand : operands) {
    if (operand.is_none()) continue;
    const auto* tensor = operand.get_if<Tensor>();
    Vote& vote = tensor == nullptr ? numbers : tensor->dim() > 0 ? with_axes : without_axes;
    const DType dtype = tensor != nullptr ? tensor->dtype() : dtype_of_number(operand);
    vote = promote_types(vote.value_or(dtype), dtype);
  }
  return combine(with_axes, combine(without_axes, numbers)).value_or(DType::Float32);
}

std::string_view scalar_name(DType dtype) {
  constexpr std::string_view names[] = {"Bool", "Byte", "Int", "Long", "Half", "BFloat16", "Float", "Double"};
  return names[static_cast<int>(dtype)];
}

void check_floating(const Tensor& input, std::string_view kernel) {
  if (!input.is_floating()) refuse("\"{}\" not implemented for '{}'", kernel, scalar_name(input.dtype()));
}

double largest_value(DType dtype) {
  constexpr double largest[] = {1, 255, INT32_MAX, 0x1p63, 65504, 0x1.FEp127, FLT_MAX, DBL_MAX};
  return largest[static_cast<int>(dtype)];
}

void check_fits(double value, DType dtype) {
  constexpr std::string_view names[] = {"bool",      "uint8_t",       "int",   "int64_t",
                                        "c10::Half", "c10::BFloat16", "float", "double"};
  // An integer type has one more negative value than positive ones.
  const double size = std::abs(value < 0 && !kernels::is_floating(dtype) ? value + 1 : value);
  const bool fits = std::isfinite(value) ? size <= largest_value(dtype) : kernels::is_floating(dtype);
  if (fits || dtype == DType::Bool) return;
  OpError error(
      fmt::format("value cannot be converted to type {} without overflow", names[static_cast<int>(dtype)]));
  if (kernels::is_floating(dtype)) {
    error.hint = fmt::format("{:g} does not fit in {}; use torch.finfo(dtype).{}", value, dtype,
                             value < 0 ? "min" : "max");
  }
  throw error;
}

Tensor cast(const Tensor& input, DType dtype) {
  return input.dtype() == dtype ? input : copied_into(Tensor::empty_like(input, dtype), input);
}

}  // namespace culprit::engine::ops
