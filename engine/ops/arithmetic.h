// Differentiable elementwise arithmetic. Like the other C++ forms of ops, these have PyTorch's values, errors
// and saved tensors, but autocast and the observers see only a call through the declaration.
#pragma once

#include "engine/ops/dtypes.h"

namespace culprit::engine::ops {

Tensor add(const Operand& a, const Operand& b, double alpha = 1);
Tensor sub(const Operand& a, const Operand& b, double alpha = 1);
Tensor mul(const Operand& a, const Operand& b);
Tensor div(const Operand& a, const Operand& b);
Tensor logaddexp(const Tensor& a, const Tensor& b);
Tensor pow(const Operand& base, const Operand& exponent);

}  // namespace culprit::engine::ops

namespace culprit::engine {

Tensor operator-(const Tensor& input);

inline Tensor operator+(const Tensor& a, const ops::Operand& b) { return ops::add(a, b); }
inline Tensor operator-(const Tensor& a, const ops::Operand& b) { return ops::sub(a, b); }
inline Tensor operator*(const Tensor& a, const ops::Operand& b) { return ops::mul(a, b); }
inline Tensor operator/(const Tensor& a, const ops::Operand& b) { return ops::div(a, b); }

inline Tensor operator+(double a, const Tensor& b) { return ops::add(b, a); }
inline Tensor operator-(double a, const Tensor& b) { return ops::sub(a, b); }
inline Tensor operator*(double a, const Tensor& b) { return ops::mul(b, a); }
inline Tensor operator/(double a, const Tensor& b) { return ops::div(a, b); }

}  // namespace culprit::engine
