#include "engine/ops/unary.h"

#include <cmath>
#include <numbers>

#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/families.h"
#include "engine/ops/map.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/where.h"
#include "engine/tensor/errors.h"

namespace culprit::engine::ops {
namespace {

using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;
using In = const Tensor&;

constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;

enum class Saves : std::uint8_t { Nothing, Input, Result };

struct Formula {
  std::string_view signature;
  MapOp op;
  Saves saves;
  /// Of the gradient `g`, and the input `x` or the result `y`.
  Tensor (*derivative)(In g, In saved);
  std::string_view example;
  Autocast autocast = Autocast::Leave;
  std::string_view alias;
  std::string_view also_in;
  std::string_view drops_nan;
};

Tensor of(MapOp op, In x) { return map(op, {x}); }
Tensor flat(In g, In /*saved*/) { return full_like(g, 0); }
/// factor * g * x, in one pass.
Tensor times(double factor, In g, In x) { return map(MapOp::AddCMul, {0, x, g}, {.alpha = factor}); }

/// The derivative of digamma: six steps of its recurrence and then its asymptotic series, reflected for
/// x below 1/2.
Tensor trigamma(In x) {
  const Tensor reflected = map(MapOp::Less, {x, 0.5});
  Tensor z = where(reflected, 1 - x, x);
  Tensor total = full_like(x, 0);
  for (int step = 0; step < 6; ++step, z = z + 1) total = total + reciprocal(square(z));
  const Tensor w = reciprocal(square(z));
  total = total + (1 + 0.5 / z + w * (1.0 / 6 - w * (1.0 / 30 - w / 42))) / z;
  return where(reflected, pi * pi / square(of(MapOp::Sin, pi * x)) - total, total);
}

using enum MapOp;
using enum Saves;
constexpr Autocast kLeave = Autocast::Leave, kFloat32 = Autocast::Float32;
constexpr std::string_view kSpecial = "torch.special";

// One row for each function reads better than the formatter's one line for each field.
// clang-format off
constexpr Formula kFormulas[] = {
  {"neg(input)", Neg, Nothing, [](In g, In) { return -g; }, "(-x, k.neg())", kLeave, "negative"},
  {"abs(input)", Abs, Input, [](In g, In x) { return g * sign(x); }, "(x.abs(), k.abs())", kLeave, "absolute"},
  {"sign(input)", Sign, Nothing, flat, "(x.sign(), k.sign())", kLeave, "sgn", {}, "the sign of NaN is 0"},
  {"floor(input)", Floor, Nothing, flat, "(x.floor(), k.floor())"},
  {"ceil(input)", Ceil, Nothing, flat, "x.ceil()"},
  {"trunc(input)", Trunc, Nothing, flat, "x.trunc()", kLeave, "fix"},
  {"square(input)", Square, Input, [](In g, In x) { return times(2, g, x); }, "x.square()", kFloat32},
  {"reciprocal(input)", Reciprocal, Result, [](In g, In y) { return times(-1, g, y * y); }, "x.reciprocal()", kFloat32},
  {"sqrt(input)", Sqrt, Result, [](In g, In y) { return map(AddCDiv, {0, g, y}, {.alpha = 0.5}); }, "(p.sqrt(), i.sqrt())"},
  {"rsqrt(input)", Rsqrt, Result, [](In g, In y) { return times(-0.5, g, times(1, y * y, y)); }, "p.rsqrt()", kFloat32},
  {"exp(input)", Exp, Result, [](In g, In y) { return y * g; }, "x.exp()", kFloat32},
  {"exp2(input)", Exp2, Result, [](In g, In y) { return times(ln2, g, y); }, "x.exp2()", kLeave, {}, kSpecial},
  {"expm1(input)", Expm1, Result, [](In g, In y) { return g * (y + 1); }, "x.expm1()", kFloat32, {}, kSpecial},
  {"log(input)", Log, Input, [](In g, In x) { return g / x; }, "p.log()", kFloat32},
  {"log2(input)", Log2, Input, [](In g, In x) { return g / (x * ln2); }, "p.log2()", kFloat32},
  {"log10(input)", Log10, Input, [](In g, In x) { return g / (x * ln10); }, "p.log10()", kFloat32},
  {"log1p(input)", Log1p, Input, [](In g, In x) { return g / (x + 1); }, "p.log1p()", kFloat32, {}, kSpecial},
  {"sin(input)", Sin, Input, [](In g, In x) { return g * of(Cos, x); }, "x.sin()"},
  {"cos(input)", Cos, Input, [](In g, In x) { return times(-1, g, of(Sin, x)); }, "x.cos()"},
  {"tan(input)", Tan, Result, [](In g, In y) { return g * (1 + y * y); }, "u.tan()", kFloat32},
  {"asin(input)", Asin, Input, [](In g, In x) { return g * rsqrt(1 - x * x); }, "u.asin()", kFloat32, "arcsin"},
  {"acos(input)", Acos, Input, [](In g, In x) { return times(-1, g, rsqrt(1 - x * x)); }, "u.acos()", kFloat32, "arccos"},
  {"atan(input)", Atan, Input, [](In g, In x) { return g / (1 + x * x); }, "x.atan()", kLeave, "arctan"},
  {"sinh(input)", Sinh, Input, [](In g, In x) { return g * of(Cosh, x); }, "x.sinh()", kFloat32},
  {"cosh(input)", Cosh, Input, [](In g, In x) { return g * of(Sinh, x); }, "x.cosh()", kFloat32},
  {"asinh(input)", Asinh, Input, [](In g, In x) { return g * rsqrt(x * x + 1); }, "x.asinh()", kLeave, "arcsinh"},
  {"acosh(input)", Acosh, Input, [](In g, In x) { return g * rsqrt(x * x - 1); }, "(p + 1).acosh()", kLeave, "arccosh"},
  {"atanh(input)", Atanh, Input, [](In g, In x) { return g / (1 - x * x); }, "u.atanh()", kLeave, "arctanh"},
  {"erf(input)", Erf, Input, [](In g, In x) { return times(kErfSlope, g, exp(times(-1, x, x))); }, "x.erf()", kLeave, {}, kSpecial},
  {"erfc(input)", Erfc, Input, [](In g, In x) { return times(-kErfSlope, g, exp(times(-1, x, x))); }, "x.erfc()", kLeave, {}, kSpecial},
  {"erfinv(input)", Erfinv, Input, [](In g, In x) { return times(1 / kErfSlope, g, exp(square(of(Erfinv, x)))); }, "u.erfinv()", kFloat32, {}, kSpecial},
  {"lgamma(input)", Lgamma, Input, [](In g, In x) { return g * of(Digamma, x); }, "p.lgamma()"},
  {"digamma(input)", Digamma, Input, [](In g, In x) { return g * trigamma(x); }, "(p.digamma(), u.digamma())", kLeave, {}, kSpecial},
  {"sigmoid(input)", Sigmoid, Result, [](In g, In y) { return map(SigmoidBackward, {g, y}); }, "x.sigmoid()"},
  {"tanh(input)", Tanh, Result, [](In g, In y) { return map(TanhBackward, {g, y}); }, "x.tanh()"},
};
// clang-format on

Tensor apply(const Formula& formula, In input) {
  if (input.dtype() == DType::Bool && formula.op == Neg) {
    refuse(
        "Negation, the `-` operator, on a bool tensor is not supported. If you are trying to invert a mask, "
        "use the `~` or `logical_not()` operator instead.");
  }
  Tensor result = of(formula.op, input);
  if (Tape tape{input}) {
    const Saved saved =
        formula.saves == Nothing ? Saved() : tape.save(formula.saves == Input ? input : result);
    tape.record(result, [saved, derivative = formula.derivative](Backward& back) {
      back.give(0, derivative(back.grad(), back[saved]));
    });
  }
  return result;
}

consteval const Formula& formula_of(MapOp op) { return *std::ranges::find(kFormulas, op, &Formula::op); }

template <std::size_t Row>
Tensor apply_row(In input) {
  return apply(kFormulas[Row], input);
}

void declare_row(OpList& ops, const Formula& formula, Tensor (*function)(In)) {
  constexpr std::string_view saved[] = {"", "input", "result"};
  const bool functional = formula.op == Sigmoid || formula.op == Tanh;
  ops.push_back({.function = {formula.signature, function},
                 .spellings = functional ? kWritable | kFunctional : kWritable,
                 .examples = {formula.example},
                 .saves = saved[static_cast<int>(formula.saves)],
                 .autocast = formula.autocast,
                 .drops_nan = formula.drops_nan,
                 .also_in = formula.also_in});
  if (!formula.alias.empty()) ops.back().aliases = {formula.alias};
}

Tensor round(In input, std::int64_t decimals) {
  static constexpr Formula formula{"", Round, Nothing, flat};
  if (decimals == 0) return apply(formula, input);
  check_floating(input, "round_cuda");
  const double scale = std::pow(10.0, decimals);
  return cast(apply(formula, cast(input, widened(input.dtype())) * scale) / scale, input.dtype());
}

Tensor frac(In x) {
  check_floating(x, "frac");
  return pointwise(Frac, {x}, {kUnchanged});
}

Tensor logit(In input, std::optional<double> eps) {
  const Tensor x = eps ? clamp(input.detach(), *eps, 1 - *eps) : input.detach();
  Tensor result = log(x / (1.0 - x));
  if (Tape tape{input}) {
    tape.record(result, [saved = tape.save(input), eps](Backward& back) {
      const Tensor p = back[saved];
      const Tensor outside = map(NotEqual, {p, clamp(p, eps.value_or(0), 1 - eps.value_or(0))});
      back.give(0, where(outside, eps ? 0 : NAN, back.grad() / (p * (1 - p))));
    });
  }
  return result;
}

}  // namespace

Tensor neg(In input) { return apply(formula_of(Neg), input); }
Tensor abs(In input) { return apply(formula_of(Abs), input); }
Tensor sign(In input) { return apply(formula_of(Sign), input); }
Tensor square(In input) { return apply(formula_of(Square), input); }
Tensor reciprocal(In input) { return apply(formula_of(Reciprocal), input); }
Tensor sqrt(In input) { return apply(formula_of(Sqrt), input); }
Tensor rsqrt(In input) { return apply(formula_of(Rsqrt), input); }
Tensor exp(In input) { return apply(formula_of(Exp), input); }
Tensor log(In input) { return apply(formula_of(Log), input); }
Tensor log1p(In input) { return apply(formula_of(Log1p), input); }
Tensor sigmoid(In input) { return apply(formula_of(Sigmoid), input); }
Tensor tanh(In input) { return apply(formula_of(Tanh), input); }

void declare_unary(OpList& ops) {
  [&]<std::size_t... Row>(std::index_sequence<Row...>) {
    (declare_row(ops, kFormulas[Row], apply_row<Row>), ...);
  }
  (std::make_index_sequence<std::size(kFormulas)>());
  ops.push_back(
      {{"round(input, decimals=0)", round}, kWritable, {"x.round()", "torch.round(c, decimals=1)"}});
  ops.push_back({{"frac(input)", frac}, kWritable, {"x.frac()"}});
  ops.push_back({{"deg2rad(input)", [](In x) { return add(0.0, x, pi / 180); }}, kWritable, {"x.deg2rad()"}});
  ops.push_back({{"rad2deg(input)", [](In x) { return add(0.0, x, 180 / pi); }}, kWritable, {"x.rad2deg()"}});
  ops.push_back({.function = {"logit(input, eps=None)", logit},
                 .spellings = kWritable,
                 .examples = {"u.logit()", "torch.logit(u, eps=0.25)"},
                 .saves = "input",
                 .also_in = kSpecial});
}

}  // namespace culprit::engine::ops
