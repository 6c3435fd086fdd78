// Differentiable ops that choose each element from among their operands. For a mask, compare with map():
// `map(MapOp::Less, {x, 0})`.
#pragma once

#include "engine/ops/dtypes.h"

namespace culprit::engine::ops {

Tensor where(const Tensor& condition, const Operand& chosen, const Operand& otherwise);
Tensor masked_fill(const Tensor& input, const Tensor& mask, const Operand& value);
/// Either bound may be None, written `{}`.
Tensor clamp(const Tensor& input, const Operand& low, const Operand& high);
/// `input` with zeros where `mask` is set, for gradients. It records none itself.
Tensor zero_where(const Tensor& mask, const Tensor& input);
Tensor maximum(const Tensor& a, const Tensor& b);
Tensor minimum(const Tensor& a, const Tensor& b);

}  // namespace culprit::engine::ops
