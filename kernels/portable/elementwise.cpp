#include "kernels/portable/elementwise.h"

namespace culprit::kernels::portable {
namespace {

bool is_whole(double value) { return std::abs(value) < 0x1p63 && value == std::trunc(value); }

void replace_power(Map& map) {
  const double exponent = map.b.scalar;
  if (exponent == 2) map.op = MapOp::Square;
  if (exponent == 1) map.op = MapOp::Mul;
  if (exponent == 0.5) map.op = MapOp::Sqrt;
  if (exponent == -0.5) map.op = MapOp::Rsqrt;
  if (exponent == -1 && is_floating(map.out.dtype)) map.op = MapOp::Reciprocal;
}

}  // namespace

DType arithmetic_of(const Map& map) {
  DType widest = map.out.dtype;
  bool whole = is_whole(map.alpha);
  for (const Operand* operand : {&map.a, &map.b, &map.c}) {
    if (operand->array) widest = std::max(widest, operand->array.dtype);
    whole = whole && (operand->array || is_whole(operand->scalar));
  }
  if (is_floating(widest)) return widest;
  // Floats hold a byte exactly, and theirs are the fastest loops.
  const bool logical =
      map.op == MapOp::LogicalNot || (map.op >= MapOp::LogicalAnd && map.op <= MapOp::LogicalXor);
  if (needs_floating(map.op) || (logical && widest <= DType::UInt8)) return DType::Float32;
  if (whole) return DType::Int64;
  return map.out.dtype == DType::Bool ? DType::Float32 : DType::Float64;  // PyTorch compares so too.
}

Map normalized(const Map& map) {
  const Dims order = memory_order(map.out);
  const auto aligned = [&](const Operand& operand) {
    return operand.array ? Operand(permuted(broadcast(operand.array, map.out.shape), order)) : operand;
  };
  Map result{map.op,  permuted(map.out, order), aligned(map.a), aligned(map.b), aligned(map.c), map.alpha,
             map.beta};
  if (map.op == MapOp::Pow && !map.b.array) replace_power(result);
  return result;
}

Copy normalized(const Copy& copy) {
  const Dims order = memory_order(copy.out);
  return {permuted(copy.out, order), permuted(copy.in, order)};
}

}  // namespace culprit::kernels::portable
