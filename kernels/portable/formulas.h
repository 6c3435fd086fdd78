// What each MapOp computes.
#pragma once

#include "kernels/portable/math.h"
#include "kernels/table/elementwise.h"

namespace culprit::kernels::portable {

constexpr bool needs_floating(MapOp op) { return op >= MapOp::Div; }

/// The type for sums and products. Unsigned integers wrap round where signed ones would be undefined.
template <class T>
using Ring = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

/// With the sign of `a`.
template <class T>
CULPRIT_BODY T truncated_remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || b == -1 ? 0 : a % b;
  } else {
    return std::fmod(a, b);
  }
}

template <class T>
CULPRIT_BODY T truncated_quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || b == -1 ? Ring<T>(a) * b : a / b;
  } else {
    return std::trunc(a / b);
  }
}

/// With the sign of `b`.
template <class T>
CULPRIT_BODY T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
CULPRIT_BODY T floored_quotient(T a, T b) {
  const T rest = truncated_remainder(a, b);
  const T borrow = rest != 0 && (rest < 0) != (b < 0);
  if constexpr (std::is_integral_v<T>) {
    return truncated_quotient(a, b) - borrow;
  } else {
    return b == 0 ? a / b : std::nearbyint((a - rest) / b) - borrow;
  }
}

template <class T>
CULPRIT_BODY T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (exponent < 0) return base == -1 ? 1 - 2 * (exponent & 1) : base == 1;
    Ring<T> result = 1;
    for (Ring<T> factor = base; exponent > 0; exponent >>= 1, factor *= factor) {
      if (exponent & 1) result *= factor;
    }
    return result;
  } else {
    return std::pow(base, exponent);
  }
}

template <class T>
CULPRIT_BODY T softplus(T x) {
  return greatest(T(0), x) + math::log1p(math::exp(-std::abs(x)));
}

template <class T>
CULPRIT_BODY T normal_cdf(T x) {
  return T(0.5) * (1 + math::erf(x * T(0.70710678118654752440)));
}

/// The tanh in GELU's approximation is that of kScale * (x + kCubic * x^3).
template <class T>
struct GeluTanh {
  static constexpr T kScale = T(0.79788456080286535588), kCubic = T(0.044715);

  CULPRIT_BODY static T gate(T x) { return math::tanh(kScale * (x + kCubic * x * x * x)); }
  CULPRIT_BODY static T slope(T x) {
    const T t = gate(x);
    return T(0.5) * (1 + t + x * (1 - t * t) * kScale * (1 + 3 * kCubic * x * x));
  }
};

template <class T>
CULPRIT_BODY T hard_gate(T x) {
  return least(T(6), greatest(T(0), x + 3)) / 6;
}

/// NaN stays.
template <class T>
CULPRIT_BODY T bounded(T x, T limit) {
  return least(limit, greatest(-limit, x));
}

template <class T>
CULPRIT_BODY T prelu(T a, T x, T slope) {
  return a * (x > 0 ? 1 : slope);
}

/// Calls `visit` with a function of as many operands as `op` has. So does each function below.
template <class T, class Visit>
CULPRIT_BODY void with_integer_formula(MapOp op, Visit visit) {
  using enum MapOp;
  switch (op) {
    case BitNot: return visit([](T a) { return ~a; });
    case BitAnd: return visit([](T a, T b) { return a & b; });
    case BitOr: return visit([](T a, T b) { return a | b; });
    case BitXor: return visit([](T a, T b) { return a ^ b; });
    case ShiftLeft: return visit([](T a, T b) { return Ring<T>(b) < 64 ? Ring<T>(a) << b : 0; });
    case ShiftRight:  // AVX2 can shift only zeros into an int64.
      return visit([](T a, T b) {
        const Ring<T> sign = a < 0 ? ~Ring<T>() : 0;
        return (Ring<T>(b) < 64 ? (a ^ sign) >> b : 0) ^ sign;
      });
    case IsInf: return visit([](T) { return false; });
    case IsFinite: return visit([](T) { return true; });
    default: return visit([](T a) { return a; });  // The roundings.
  }
}

template <class T, class Visit>
CULPRIT_BODY void with_gradient_formula(MapOp op, T alpha, T beta, Visit visit) {
  using enum MapOp;
  switch (op) {
    case ReluBackward: return visit([](T g, T x) { return x <= 0 ? 0 : g; });
    case HardtanhBackward: return visit([=](T g, T x) { return (x <= alpha) | (x >= beta) ? 0 : g; });
    case SigmoidBackward: return visit([](T g, T y) { return g * (1 - y) * y; });
    case TanhBackward: return visit([](T g, T y) { return g * (1 - y * y); });
    case LogSigmoidBackward: return visit([](T g, T x) { return g * math::sigmoid(-x); });
    case LeakyReluBackward: return visit([=](T g, T x) { return x > 0 ? g : g * alpha; });
    case EluBackward: return visit([=](T g, T x) { return g * beta * (x > 0 ? 1 : alpha * math::exp(x)); });
    case EluOutputBackward: return visit([=](T g, T y) { return g * (y > 0 ? beta : y + alpha * beta); });
    case GeluBackward:
      return visit([](T g, T x) {
        return g * (normal_cdf(x) + x * T(0.39894228040143267794) * math::exp(T(-0.5) * x * x));
      });
    case GeluTanhBackward: return visit([](T g, T x) { return g * portable::GeluTanh<T>::slope(x); });
    case SiluBackward:
      return visit([](T g, T x) {
        const T gate = math::sigmoid(x);
        return g * gate * (1 + x * (1 - gate));
      });
    case MishBackward:
      return visit([](T g, T x) {
        const T gate = math::tanh(softplus(x));
        return g * (gate + x * math::sigmoid(x) * (1 - gate * gate));
      });
    case SoftplusBackward:
      return visit([=](T g, T x) { return x * alpha > beta ? g : g * math::sigmoid(x * alpha); });
    case HuberBackward: return visit([=](T g, T a, T b) { return g * bounded(a - b, alpha) / beta; });
    case HardsigmoidBackward: return visit([](T g, T x) { return std::abs(x) < 3 ? g / 6 : 0; });
    case HardswishBackward:
      return visit([](T g, T x) { return x <= -3 ? 0 : x < 3 ? g * (x / 3 + T(0.5)) : g; });
    default: return;
  }
}

template <class T, class Visit>
CULPRIT_BODY void with_activation_formula(MapOp op, T alpha, T beta, Visit visit) {
  using enum MapOp;
  switch (op) {
    case Sigmoid: return visit([](T x) { return math::sigmoid(x); });
    case Tanh: return visit([](T x) { return math::tanh(x); });
    case LogSigmoid: return visit([](T x) { return -softplus(-x); });
    case LeakyRelu: return visit([=](T x) { return x > 0 ? x : x * alpha; });
    case Elu: return visit([=](T x) { return beta * (x > 0 ? x : alpha * math::bounded_expm1(x)); });
    case Gelu: return visit([](T x) { return x * normal_cdf(x); });
    case GeluTanh: return visit([](T x) { return T(0.5) * x * (1 + portable::GeluTanh<T>::gate(x)); });
    case Silu: return visit([](T x) { return x / (1 + math::exp(-x)); });
    case Mish: return visit([](T x) { return x * math::tanh(softplus(x)); });
    case Softplus:
      return visit([=](T x) { return x * alpha > beta ? x : math::log1p(math::exp(x * alpha)) / alpha; });
    case Softshrink: return visit([=](T x) { return x - bounded(x, alpha); });
    case Hardshrink: return visit([=](T a, T x) { return std::abs(x) <= alpha ? 0 : a; });
    case Prelu: return visit([](T a, T x, T slope) { return prelu(a, x, slope); });
    case Hardsigmoid: return visit([](T x) { return hard_gate(x); });
    case Hardswish: return visit([](T x) { return x * hard_gate(x); });
    default: return with_gradient_formula(op, alpha, beta, visit);
  }
}

template <class T, class Visit>
CULPRIT_BODY void with_floating_formula(MapOp op, T alpha, T beta, Visit visit) {
  using enum MapOp;
  switch (op) {
    case IsInf: return visit([](T a) { return std::abs(a) == kInfinity<T>; });
    case IsFinite: return visit([](T a) { return math::is_finite(a); });
    case Floor: return visit([](T a) { return std::floor(a); });
    case Ceil: return visit([](T a) { return std::ceil(a); });
    case Round: return visit([](T a) { return std::nearbyint(a); });
    case Trunc: return visit([](T a) { return std::trunc(a); });
    case Div: return visit([](T a, T b) { return a / b; });
    case AddCDiv: return visit([=](T a, T b, T c) { return a + alpha * b / c; });
    case Lerp: return visit([](T a, T b, T c) { return math::lerp(a, b, c); });
    case NanToNum:
      return visit([=](T a, T b) { return math::is_finite(a) ? a : a > 0 ? alpha : a < 0 ? beta : b; });
    case Frac: return visit([](T a) { return a - std::trunc(a); });
    case Reciprocal: return visit([](T a) { return 1 / a; });
    case Sqrt: return visit([](T a) { return std::sqrt(a); });
    case Rsqrt: return visit([](T a) { return 1 / std::sqrt(a); });
    case Exp: return visit([](T a) { return math::exp(a); });
    case Exp2: return visit([](T a) { return std::exp2(a); });
    case Expm1: return visit([](T a) { return math::expm1(a); });
    case Log: return visit([](T a) { return math::log(a); });
    case Log2: return visit([](T a) { return std::log2(a); });
    case Log10: return visit([](T a) { return std::log10(a); });
    case Log1p: return visit([](T a) { return math::log1p(a); });
    case Sin: return visit([](T a) { return std::sin(a); });
    case Cos: return visit([](T a) { return std::cos(a); });
    case Tan: return visit([](T a) { return std::tan(a); });
    case Asin: return visit([](T a) { return std::asin(a); });
    case Acos: return visit([](T a) { return std::acos(a); });
    case Atan: return visit([](T a) { return std::atan(a); });
    case Sinh: return visit([](T a) { return std::sinh(a); });
    case Cosh: return visit([](T a) { return std::cosh(a); });
    case Asinh: return visit([](T a) { return std::asinh(a); });
    case Acosh: return visit([](T a) { return std::acosh(a); });
    case Atanh: return visit([](T a) { return std::atanh(a); });
    case Erf: return visit([](T a) { return math::erf(a); });
    case Erfc: return visit([](T a) { return std::erfc(a); });
    case Erfinv: return visit([](T a) { return math::erfinv(a); });
    case Lgamma: return visit([](T a) { return std::lgamma(a); });
    case Digamma: return visit([](T a) { return math::digamma(a); });
    case Atan2: return visit([](T a, T b) { return std::atan2(a, b); });
    case Hypot: return visit([](T a, T b) { return std::hypot(a, b); });
    case CopySign: return visit([](T a, T b) { return std::copysign(a, b); });
    case LogAddExp:  // Equal infinities must not meet in a subtraction.
      return visit([](T a, T b) { return greatest(a, b) + softplus(a == b ? 0 : -std::abs(a - b)); });
    case XLogY: return visit([](T a, T b) { return (a == 0) & (b == b) ? 0 : a * math::log(b); });
    case Huber:
      return visit([=](T a, T b) {
        const T near = bounded(a - b, alpha);
        return near * (a - b - near / 2) / beta;
      });
    default: return with_activation_formula(op, alpha, beta, visit);
  }
}

template <class T, class Visit>
CULPRIT_BODY void with_formula(MapOp op, T alpha, T beta, Visit visit) {
  using enum MapOp;
  using R = Ring<T>;
  switch (op) {
    case Neg: return visit([](T a) { return -R(a); });
    case Abs: return visit([](T a) { return a <= 0 ? 0 - R(a) : R(a); });
    case Sign: return visit([](T a) { return (a > 0 ? T(1) : T(0)) - (a < 0 ? T(1) : T(0)); });
    case Square: return visit([](T a) { return R(a) * a; });
    case Cube: return visit([](T a) { return R(a) * a * a; });
    case Relu: return visit([](T a) { return greatest(T(0), a); });
    case LogicalNot: return visit([](T a) { return a == 0; });
    case IsNan: return visit([](T a) { return std::isnan(a); });
    case Add: return visit([=](T a, T b) { return a + R(alpha) * b; });
    case Sub: return visit([=](T a, T b) { return a - R(alpha) * b; });
    case Mul: return visit([](T a, T b) { return R(a) * b; });
    case FloorDiv: return visit([](T a, T b) { return floored_quotient(a, b); });
    case TruncDiv: return visit([](T a, T b) { return truncated_quotient(a, b); });
    case Remainder: return visit([](T a, T b) { return floored_remainder(a, b); });
    case Fmod: return visit([](T a, T b) { return truncated_remainder(a, b); });
    case Pow: return visit([](T a, T b) { return power(a, b); });
    case Maximum: return visit([](T a, T b) { return math::maximum(a, b); });
    case Minimum: return visit([](T a, T b) { return math::minimum(a, b); });
    case Equal: return visit([](T a, T b) { return a == b; });
    case NotEqual: return visit([](T a, T b) { return a != b; });
    case Less: return visit([](T a, T b) { return a < b; });
    case LessEqual: return visit([](T a, T b) { return a <= b; });
    case Greater: return visit([](T a, T b) { return a > b; });
    case GreaterEqual: return visit([](T a, T b) { return a >= b; });
    case LogicalAnd: return visit([](T a, T b) { return (a != 0) & (b != 0); });
    case LogicalOr: return visit([](T a, T b) { return (a != 0) | (b != 0); });
    case LogicalXor: return visit([](T a, T b) { return (a != 0) != (b != 0); });
    case Where: return visit([](T a, T b, T c) { return a != 0 ? b : c; });
    case Clamp:  // Written without branches, so that it vectorises.
      return visit([](T a, T b, T c) { return (b != b) | (c != c) ? b + c : least(c, greatest(b, a)); });
    case AddCMul: return visit([=](T a, T b, T c) { return a + R(alpha) * b * c; });
    case Threshold: return visit([=](T a, T b, T c) { return b <= c ? alpha : a; });
    default:
      if constexpr (std::is_integral_v<T>) {
        return with_integer_formula<T>(op, visit);
      } else {
        return with_floating_formula(op, alpha, beta, visit);
      }
  }
}

/// A test's result is chosen, not converted, since only that vectorises without AVX-512.
template <class T, class Result>
CULPRIT_BODY T as_number(Result result) {
  if constexpr (std::is_same_v<Result, bool>) {
    return result ? T(1) : T(0);
  } else {
    return static_cast<T>(result);
  }
}

/// Applies a formula to the first one, two or three of `operand(0)`, `operand(1)` and `operand(2)`.
template <class T, class Formula, class Operands>
CULPRIT_BODY T evaluate(Formula formula, Operands operand) {
  if constexpr (std::is_invocable_v<Formula, T>) {
    return as_number<T>(formula(operand(0)));
  } else if constexpr (std::is_invocable_v<Formula, T, T>) {
    return as_number<T>(formula(operand(0), operand(1)));
  } else {
    return as_number<T>(formula(operand(0), operand(1), operand(2)));
  }
}

}  // namespace culprit::kernels::portable
