#pragma once

#include "kernels/array.h"

namespace culprit::kernels {

/// out = in, converting the dtype. The shapes are equal.
struct Copy {
  Array out, in;
};

struct Fill {
  Array out;
  double value = 0;
};

/// The element with row-major index i becomes start + i * step.
struct Arange {
  Array out;
  double start = 0;
  double step = 1;
};

/// Formulas of the operands a, b and c and the constants alpha and beta. Those without a comment are
/// PyTorch's function of the same name. All pass NaN on where PyTorch's do.
enum class MapOp : std::uint8_t {
  // Exact on integers too. Integer division by zero gives 0.
  Neg,
  Abs,
  Sign,
  Square,
  Cube,
  Relu,
  LogicalNot,
  BitNot,  ///< Integers only, as are the other bit operations. For Bool use LogicalNot.
  IsNan,
  IsInf,
  IsFinite,
  Floor,
  Ceil,
  Round,
  Trunc,
  Add,  ///< a + alpha * b
  Sub,  ///< a - alpha * b
  Mul,
  FloorDiv,
  TruncDiv,
  Remainder,
  Fmod,
  Pow,
  Maximum,
  Minimum,
  Equal,
  NotEqual,
  Less,
  LessEqual,
  Greater,
  GreaterEqual,
  LogicalAnd,
  LogicalOr,
  LogicalXor,
  BitAnd,
  BitOr,
  BitXor,
  ShiftLeft,
  ShiftRight,
  Where,      ///< a ? b : c
  Clamp,      ///< min(max(a, b), c)
  AddCMul,    ///< a + alpha * b * c
  Threshold,  ///< b <= c ? alpha : a

  // From here on, always computed in floating point.
  Div,
  AddCDiv,   ///< a + alpha * b / c
  Lerp,      ///< a + c * (b - a)
  NanToNum,  ///< b where a is NaN, alpha where it is +inf, beta where it is -inf, else a
  Frac,
  Reciprocal,
  Sqrt,
  Rsqrt,
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Erfc,
  Erfinv,
  Lgamma,
  Digamma,
  Atan2,
  Hypot,
  CopySign,
  LogAddExp,
  XLogY,
  Huber,  ///< Of a - b, with alpha for delta, and divided by beta.

  // Activations of a.
  Sigmoid,
  Tanh,
  LogSigmoid,
  LeakyRelu,  ///< Slope alpha below zero.
  Elu,        ///< beta * (a > 0 ? a : alpha * expm1(a)); SELU is a choice of the two.
  Gelu,
  GeluTanh,
  Silu,
  Mish,
  Softplus,    ///< alpha is PyTorch's beta, and beta its threshold.
  Softshrink,  ///< By alpha.
  Hardshrink,  ///< |b| <= alpha ? 0 : a, where b is a. With a gradient for a, it is both shrinks' gradient.
  Prelu,       ///< b > 0 ? a : a * c, in the same way.
  Hardsigmoid,
  Hardswish,

  // Gradients. a is the incoming gradient, b the activation's input unless it says output, and the
  // constants are the activation's.
  ReluBackward,      ///< b <= 0 ? 0 : a, where b is the input or the output.
  HardtanhBackward,  ///< b <= alpha || b >= beta ? 0 : a
  SigmoidBackward,   ///< b is the output.
  TanhBackward,      ///< b is the output.
  LogSigmoidBackward,
  LeakyReluBackward,
  EluBackward,
  EluOutputBackward,  ///< b is the output, for an ELU that ran in place.
  GeluBackward,
  GeluTanhBackward,
  SiluBackward,
  MishBackward,
  SoftplusBackward,
  HuberBackward,  ///< b and c are Huber's operands.
  HardsigmoidBackward,
  HardswishBackward,
};

/// An array, or a number that needs no memory.
struct Operand {
  Operand() = default;
  Operand(const Array& values) : array(values) {}
  Operand(double value) : scalar(value) {}

  Array array;
  double scalar = 0;
};

/// out = op(a, b, c). Operands broadcast to out's shape and may have any dtypes, so no cast need come
/// first. It computes in float64 if any of the arrays, out included, is Float64; else in float32 if any is
/// floating or the op needs it; else in int64, or if a number is not whole in float64 (float32 for a test).
/// The result is cast to out's dtype. `out` may be one of the operands, but must not overlap one in any other
/// way.
struct Map {
  MapOp op = MapOp::Add;
  Array out;
  Operand a, b, c;
  double alpha = 1;
  double beta = 1;
};

}  // namespace culprit::kernels
