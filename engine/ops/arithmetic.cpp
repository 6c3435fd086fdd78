#include "engine/ops/arithmetic.h"

#include <cmath>

#include "engine/ops/families.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/unary.h"
#include "engine/ops/where.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"

namespace culprit::engine::ops {
namespace {

bool is_bool(const Operand& operand) { return result_type({operand}) == DType::Bool; }

Tensor scaled(const Tensor& grad, double factor) { return factor == 1 ? grad : grad * factor; }

void check_alpha(const Operand& a, const Operand& b, double alpha) {
  if (alpha != std::trunc(alpha) && !kernels::is_floating(result_type({a, b}))) {
    refuse("For integral input tensors, argument alpha must not be a floating point number.");
  }
}

Tensor rounded_div(const Operand& a, const Operand& b, const std::optional<std::string>& rounding) {
  if (!rounding) return div(a, b);
  if (rounding != "floor" && rounding != "trunc") {
    refuse("div expected rounding_mode to be one of None, 'trunc', or 'floor' but found '{}'", *rounding);
  }
  return pointwise(rounding == "floor" ? MapOp::FloorDiv : MapOp::TruncDiv, {a, b},
                   {{kB | kNumbers, kFlat.formula}, {kA | kB, kFlat.formula}});
}

Tensor floor_divide(const Operand& a, const Operand& b) {
  const Partial missing{
      0, [](const Terms&) -> Tensor { refuse("derivative for aten::floor_divide is not implemented"); }};
  return pointwise(MapOp::FloorDiv, {a, b}, {missing, missing});
}

template <MapOp Remainder, MapOp Quotient>
Tensor modulo(const Operand& a, const Operand& b) {
  return pointwise(Remainder, {a, b}, {kUnchanged, {kA | kB, [](const Terms& t) {
                                                      return -t.grad * map(Quotient, {t.a, t.b});
                                                    }}});
}

/// A kernel of its own for each common exponent, since the general one is many times slower.
std::optional<MapOp> simple_power(double exponent) {
  if (exponent == 2) return MapOp::Square;
  if (exponent == 3) return MapOp::Cube;
  if (exponent == 0.5) return MapOp::Sqrt;
  if (exponent == -0.5) return MapOp::Rsqrt;
  if (exponent == -1) return MapOp::Reciprocal;
  return std::nullopt;
}

Tensor power_gradient(const Terms& t) {
  const double exponent = t.alpha;
  if (exponent == 0) return kFlat.formula(t);
  const Operand lower = exponent == 2 ? t.a : Operand(pow(t.a, exponent - 1));
  return map(MapOp::AddCMul, {0, lower, t.grad}, {.alpha = exponent});
}

Tensor pow_number(const Tensor& base, const Operand& exponent) {
  const MapOptions options{.alpha = exponent.number(), .dtype = result_type({base, exponent})};
  if (options.alpha < 0 && !kernels::is_floating(*options.dtype)) {
    refuse("Integers to negative integer powers are not allowed.");
  }
  const Partial partial{kA, power_gradient};
  if (const auto op = simple_power(options.alpha)) return pointwise(*op, {base}, {partial}, options);
  return pointwise(MapOp::Pow, {base, exponent}, {partial, {}}, options);
}

Tensor base_gradient(const Terms& t) {
  return zero_where(map(MapOp::Equal, {t.b, 0}), t.grad * mul(t.b, pow(t.a, sub(t.b, 1))));
}

Tensor exponent_gradient(const Terms& t) {
  const Tensor constant =
      map(MapOp::LogicalAnd, {map(MapOp::Equal, {t.a, 0}), map(MapOp::GreaterEqual, {t.b, 0})});
  return t.grad * zero_where(constant, t.result * map(MapOp::Log, {t.a}, {.dtype = t.result.dtype()}));
}

Tensor addcmul(const Tensor& input, const Tensor& left, const Tensor& right, double value) {
  return pointwise(MapOp::AddCMul, {input, left, right},
                   {kUnchanged,
                    {kC, [](const Terms& t) { return scaled(t.grad * t.c, t.alpha); }},
                    {kB, [](const Terms& t) { return scaled(t.grad * t.b, t.alpha); }}},
                   {.alpha = value});
}

Tensor addcdiv(const Tensor& input, const Tensor& top, const Tensor& bottom, double value) {
  if (!top.is_floating() && !bottom.is_floating()) {
    refuse("Integer division with addcdiv is no longer supported");
  }
  return pointwise(MapOp::AddCDiv, {input, top, bottom},
                   {kUnchanged,
                    {kC, [](const Terms& t) { return scaled(t.grad / t.c, t.alpha); }},
                    {kB | kC, [](const Terms& t) { return t.grad * -t.alpha * t.b / mul(t.c, t.c); }}},
                   {.alpha = value});
}

Tensor lerp(const Tensor& start, const Tensor& end, const Operand& weight) {
  check_floating(start, "lerp_cuda");
  if (start.dtype() != end.dtype()) {
    refuse("expected dtype {} for `end` but got dtype {}", start.dtype(), end.dtype());
  }
  return pointwise(MapOp::Lerp, {start, end, weight},
                   {{kC,
                     [](const Terms& t) {
                       return map(MapOp::AddCMul, {t.grad, t.grad, t.c}, {.alpha = -1});
                     }},
                    {kC, [](const Terms& t) { return t.grad * t.c; }},
                    {kA | kB, [](const Terms& t) { return t.grad * sub(t.b, t.a); }}});
}

/// grad / (a² + b²), and 0 at the origin.
Tensor over_squared_radius(const Terms& t) {
  const Tensor squared = mul(t.a, t.a) + mul(t.b, t.b);
  return t.grad * zero_where(map(MapOp::Equal, {squared, 0}), reciprocal(squared));
}

Tensor atan2(const Tensor& y, const Tensor& x) {
  return pointwise(MapOp::Atan2, {y, x},
                   {{kA | kB, [](const Terms& t) { return over_squared_radius(t) * t.b; }},
                    {kA | kB, [](const Terms& t) { return -over_squared_radius(t) * t.a; }}});
}

Tensor hypot(const Tensor& a, const Tensor& b) {
  return pointwise(MapOp::Hypot, {a, b},
                   {{kA | kResult, [](const Terms& t) { return t.grad * t.a / t.result; }},
                    {kB | kResult, [](const Terms& t) { return t.grad * t.b / t.result; }}});
}

Tensor xlogy(const Operand& x, const Operand& y) {
  const auto of_x = [](const Terms& t) {
    const Tensor undefined =
        map(MapOp::LogicalAnd, {map(MapOp::Equal, {t.a, 0}), map(MapOp::LessEqual, {t.b, 0})});
    return zero_where(undefined, map(MapOp::XLogY, {t.grad, t.b}));
  };
  return pointwise(MapOp::XLogY, {x, y},
                   {{kA | kB, of_x}, {kA | kB, [](const Terms& t) { return t.grad * t.a / t.b; }}});
}

Tensor copysign(const Tensor& size, const Operand& sign) {
  const auto of_size = [](const Terms& t) {
    return t.grad * zero_where(map(MapOp::Equal, {t.a, 0}), t.result / t.a);
  };
  return pointwise(MapOp::CopySign, {size, sign}, {{kA | kResult, of_size}, kFlat});
}

}  // namespace

Tensor add(const Operand& a, const Operand& b, double alpha) {
  check_alpha(a, b, alpha);
  return pointwise(MapOp::Add, {a, b},
                   {kUnchanged, {0, [](const Terms& t) { return scaled(t.grad, t.alpha); }}},
                   {.alpha = alpha});
}

Tensor sub(const Operand& a, const Operand& b, double alpha) {
  if (is_bool(a) || is_bool(b)) {
    refuse(
        "Subtraction, the `-` operator, with a bool tensor is not supported. If you are trying to invert a "
        "mask, use the `~` or `logical_not()` operator instead.");
  }
  check_alpha(a, b, alpha);
  return pointwise(MapOp::Sub, {a, b}, {kUnchanged, {0, [](const Terms& t) { return t.grad * -t.alpha; }}},
                   {.alpha = alpha});
}

Tensor mul(const Operand& a, const Operand& b) {
  return pointwise(MapOp::Mul, {a, b},
                   {{kB | kNumbers, [](const Terms& t) { return t.grad * t.b; }},
                    {kA | kNumbers, [](const Terms& t) { return t.grad * t.a; }}});
}

Tensor div(const Operand& a, const Operand& b) {
  if (a.is_number() && b.is_tensor()) {
    // This is how PyTorch computes `2 / x`, which therefore does not save x, and autocasts to float32.
    const Tensor& bottom = b.tensor();
    return reciprocal(context().modes.autocast ? cast(bottom, widened(bottom.dtype())) : bottom) * a;
  }
  return pointwise(MapOp::Div, {a, b},
                   {{kB | kNumbers, [](const Terms& t) { return t.grad / t.b; }},
                    {kA | kB, [](const Terms& t) {
                       return map(MapOp::AddCMul, {0, div(t.a, t.b) / t.b, t.grad}, {.alpha = -1});
                     }}});
}

Tensor logaddexp(const Tensor& a, const Tensor& b) {
  return pointwise(MapOp::LogAddExp, {a, b},
                   {{kA | kB, [](const Terms& t) { return t.grad * sigmoid(sub(t.a, t.b)); }},
                    {kA | kB, [](const Terms& t) { return t.grad * sigmoid(sub(t.b, t.a)); }}});
}

Tensor pow(const Operand& base, const Operand& exponent) {
  if (base.is_tensor() && !exponent.is_tensor()) return pow_number(base.tensor(), exponent);
  return pointwise(MapOp::Pow, {base, exponent},
                   {{kA | kB, base_gradient}, {kA | kB | kResult, exponent_gradient}});
}

void declare_arithmetic(OpList& ops) {
  ops.push_back(
      {{"add(input, other, ..., alpha=1)", add},
       kWritable,
       {"x + y", "x.t() + y_3", "torch.add(x, y_3x1, alpha=2)", "2 + x", "k + 0.5", "m + m", "k + x_0d"}});
  ops.push_back({.function = {"sub(input, other, ..., alpha=1)", sub},
                 .spellings = kWritable,
                 .examples = {"x - y_4", "1 - x", "torch.sub(k, n, alpha=2)"},
                 .aliases = {"subtract"}});
  ops.push_back({.function = {"mul(input, other)", mul},
                 .spellings = kWritable,
                 .examples = {"x * y", "x.mul(y_3x1)", "3 * x", "x * m", "k * n"},
                 .saves = "each operand, for the other's gradient",
                 .aliases = {"multiply"}});
  ops.push_back({.function = {"div(input, other, *, rounding_mode=None)", rounded_div},
                 .spellings = kWritable,
                 .examples = {"x / y", "x / 3", "2 / x", "k / n", "torch.div(k, n, rounding_mode='trunc')",
                              "torch.div(x, p, rounding_mode='floor')"},
                 .saves = "other; input for other's gradient",
                 .aliases = {"divide", "true_divide"}});
  ops.push_back({{"floor_divide(input, other)", floor_divide}, kWritable, {"k // n", "c // 0.25", "7 // k"}});
  ops.push_back({{"remainder(input, other)", modulo<MapOp::Remainder, MapOp::FloorDiv>},
                 kWritable,
                 {"x % p", "x % 0.75", "k % n"},
                 "both, for other's gradient"});
  ops.push_back({{"fmod(input, other)", modulo<MapOp::Fmod, MapOp::TruncDiv>},
                 kWritable,
                 {"torch.fmod(x, p)", "k.fmod(3)"},
                 "both, for other's gradient"});
  ops.push_back({{"pow(input, exponent)", pow},
                 kWritable,
                 {"p ** x", "x ** 2", "x.pow(3)", "p ** 0.5", "p ** -0.5", "p ** -1", "p ** 1.5", "2 ** x",
                  "k ** 2", "k ** i"},
                 "both; the result if the exponent is a tensor",
                 Autocast::Float32});
  ops.push_back({{"addcmul(input, tensor1, tensor2, ..., value=1)", addcmul},
                 kWritable,
                 {"torch.addcmul(x, y, z_4, value=0.5)"},
                 "each factor, for the other's gradient",
                 Autocast::Widest});
  ops.push_back({{"addcdiv(input, tensor1, tensor2, ..., value=1)", addcdiv},
                 kWritable,
                 {"torch.addcdiv(x, y, p, value=0.5)"},
                 "tensor2; tensor1 for tensor2's gradient",
                 Autocast::Widest});
  ops.push_back({{"lerp(input, end, weight)", lerp},
                 kWritable,
                 {"torch.lerp(x, y, u)", "x.lerp(y, 0.25)"},
                 "weight; both ends for weight's gradient"});
  ops.push_back({.function = {"atan2(input, other)", atan2},
                 .spellings = kWritable,
                 .examples = {"torch.atan2(x, y)"},
                 .saves = "both",
                 .autocast = Autocast::Widest,
                 .aliases = {"arctan2"}});
  ops.push_back({{"hypot(input, other)", hypot},
                 kWritable,
                 {"torch.hypot(x, y)"},
                 "result; each operand for its own gradient"});
  ops.push_back({{"logaddexp(input, other)", logaddexp}, kFunction, {"torch.logaddexp(x, y)"}, "both"});
  ops.push_back({.function = {"xlogy(input, other)", xlogy},
                 .spellings = kWritable,
                 .examples = {"torch.xlogy(x, p)", "torch.xlogy(x, 2)"},
                 .saves = "both",
                 .also_in = "torch.special"});
  ops.push_back({{"copysign(input, other)", copysign},
                 kWritable,
                 {"torch.copysign(x, y)"},
                 "input, result",
                 Autocast::Leave,
                 "takes only the sign of other"});
}

}  // namespace culprit::engine::ops

namespace culprit::engine {

Tensor operator-(const Tensor& input) { return ops::neg(input); }

}  // namespace culprit::engine
