#include "engine/ops/where.h"

#include "engine/ops/arithmetic.h"
#include "engine/ops/families.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/views.h"
#include "engine/tensor/errors.h"

namespace culprit::engine::ops {
namespace {

using enum MapOp;

Tensor only_where(const Operand& mask, const Tensor& grad) {
  return map(Where, {mask, grad, 0}, {.dtype = grad.dtype()});
}

Tensor choose(const Tensor& condition, const Operand& chosen, const Operand& otherwise, DType dtype) {
  return pointwise(Where, {condition, chosen, otherwise},
                   {{},
                    {kA, [](const Terms& t) { return only_where(t.a, t.grad); }},
                    {kA, [](const Terms& t) { return zero_where(t.a.tensor(), t.grad); }}},
                   {.dtype = dtype});
}

Value where_or_nonzero(const Tensor& condition, const Operand& chosen, const Operand& otherwise) {
  if (!chosen.is_none() || !otherwise.is_none()) return where(condition, chosen, otherwise);
  return op("nonzero").call({{condition}, {{"as_tuple", true}}});
}

/// The gradient where `Test` holds between the first two operands.
template <MapOp Test>
Tensor gradient_if(const Terms& t) {
  return only_where(map(Test, {t.a, t.b}), t.grad);
}

Tensor gradient_if_both(const Tensor& first, const Tensor& second, const Terms& t) {
  return only_where(map(LogicalAnd, {first, second}), t.grad);
}

Tensor clamp_between(const Tensor& input, const Operand& low, const Operand& high) {
  const auto of_input = [](const Terms& t) {
    return gradient_if_both(map(GreaterEqual, {t.a, t.b}), map(LessEqual, {t.a, t.c}), t);
  };
  const auto of_low = [](const Terms& t) {
    return gradient_if_both(map(Less, {t.a, t.b}), map(Less, {t.b, t.c}), t);
  };
  const auto of_high = [](const Terms& t) {
    return only_where(map(LogicalOr, {map(Greater, {t.a, t.c}), map(Less, {t.c, t.b})}), t.grad);
  };
  constexpr int all = kA | kB | kC;
  return pointwise(Clamp, {input, low, high}, {{all, of_input}, {all, of_low}, {all, of_high}});
}

/// An operand gets nothing where it `Loses`, and half where the two are equal.
template <MapOp Loses>
Tensor gradient_unless(const Terms& t) {
  const Tensor share = map(Where, {map(Equal, {t.a, t.b}), 0.5, 1}, {.dtype = t.grad.dtype()});
  return zero_where(map(Loses, {t.a, t.b}), share * t.grad);
}

/// fmax and fmin, which choose the operand that is not NaN.
template <MapOp Wins>
Tensor extreme_number(const Tensor& a, const Tensor& b) {
  static constexpr auto first = [](const Operand& x, const Operand& y) {
    return map(LogicalOr, {map(Wins, {x, y}), map(IsNan, {y})});
  };
  return pointwise(Where, {first(a, b), a, b},
                   {{},
                    {kB | kC, [](const Terms& t) { return only_where(first(t.b, t.c), t.grad); }},
                    {kB | kC, [](const Terms& t) { return zero_where(first(t.b, t.c), t.grad); }}});
}

Tensor nan_to_num(const Tensor& input, std::optional<double> nan, std::optional<double> above,
                  std::optional<double> below) {
  if (!input.is_floating()) return clone(input);
  const double largest = largest_value(input.dtype());
  return pointwise(NanToNum, {input, nan.value_or(0)},
                   {{kA, [](const Terms& t) { return t.grad * map(IsFinite, {t.a}); }}, {}},
                   {.alpha = above.value_or(largest), .beta = below.value_or(-largest)});
}

}  // namespace

Tensor zero_where(const Tensor& mask, const Tensor& input) {
  return map(Where, {mask, 0, input}, {.dtype = input.dtype()});
}

Tensor where(const Tensor& condition, const Operand& chosen, const Operand& otherwise) {
  if (condition.dtype() != DType::Bool && condition.dtype() != DType::UInt8) {
    refuse("where expected condition to be a boolean tensor, but got a tensor with dtype {}",
           scalar_name(condition.dtype()));
  }
  return choose(condition, chosen, otherwise, result_type({chosen, otherwise}));
}

Tensor masked_fill(const Tensor& input, const Tensor& mask, const Operand& value) {
  if (mask.dtype() != DType::Bool) {
    refuse("masked_fill_ only supports boolean masks, but got mask with dtype {}", mask.dtype());
  }
  if (value.is_tensor() && value.tensor().dim() > 0) {
    refuse("masked_fill_ only supports a 0-dimensional value tensor, but got tensor with {} dimension(s).",
           value.tensor().dim());
  }
  if (!value.is_tensor()) check_fits(value.number(), input.dtype());
  const Tensor result = choose(mask, value, input, input.dtype());
  return result.is_contiguous() ? result : packed_copy(result);
}

Tensor clamp(const Tensor& input, const Operand& low, const Operand& high) {
  if (low.is_none() && high.is_none()) refuse("torch.clamp: At least one of 'min' or 'max' must not be None");
  if (high.is_none()) {
    return pointwise(Maximum, {input, low},
                     {{kA | kB, gradient_if<GreaterEqual>}, {kA | kB, gradient_if<Less>}});
  }
  if (low.is_none()) {
    return pointwise(Minimum, {input, high},
                     {{kA | kB, gradient_if<LessEqual>}, {kA | kB, gradient_if<Greater>}});
  }
  return clamp_between(input, low, high);
}

Tensor maximum(const Tensor& a, const Tensor& b) {
  return pointwise(Maximum, {a, b}, {{kA | kB, gradient_unless<Less>}, {kA | kB, gradient_unless<Greater>}});
}

Tensor minimum(const Tensor& a, const Tensor& b) {
  return pointwise(Minimum, {a, b}, {{kA | kB, gradient_unless<Greater>}, {kA | kB, gradient_unless<Less>}});
}

void declare_where(OpList& ops) {
  ops.push_back(
      {{"where(condition, input=None, other=None)", where_or_nonzero},
       kTorch,
       {"torch.where(m, x, y_4)", "torch.where(m, x, 0)", "torch.where(m, 1.0, k)", "torch.where(m)"},
       "condition"});
  ops.push_back(
      {{"where(input, condition, other)",
        [](const Tensor& x, const Tensor& mask, const Operand& other) { return where(mask, x, other); }},
       kMethod,
       {"x.where(m, y)"},
       "condition"});
  ops.push_back({{"masked_fill(input, mask, value)", masked_fill},
                 kFunction | kInPlace,
                 {"x.masked_fill(m_4, -3)", "x.t().masked_fill(m_4x3, y_0d)", "k.masked_fill(m, 0)"},
                 "mask"});
  ops.push_back({.function = {"clamp(input, min=None, max=None)", clamp},
                 .spellings = kWritable,
                 .examples = {"x.clamp(-1, 0.5)", "x.clamp(min=0)", "x.clamp(max=y)", "x.clamp(-u, v)",
                              "k.clamp(0, 2)", "k.clamp(max=0.5)"},
                 .saves = "input, bounds",
                 .aliases = {"clip"}});
  ops.push_back(
      {{"clamp_min(input, min)", [](const Tensor& x, const Operand& low) { return clamp(x, low, {}); }},
       kWritable,
       {"x.clamp_min(0.5)", "x.clamp_min(y)"},
       "input, bound"});
  ops.push_back(
      {{"clamp_max(input, max)", [](const Tensor& x, const Operand& high) { return clamp(x, {}, high); }},
       kWritable,
       {"x.clamp_max(0.5)"},
       "input, bound"});
  ops.push_back(
      {{"maximum(input, other)", maximum}, kFunction, {"torch.maximum(x, y_4)", "x.maximum(x)"}, "both"});
  ops.push_back(
      {{"minimum(input, other)", minimum}, kFunction, {"torch.minimum(x, y)", "k.minimum(n)"}, "both"});
  ops.push_back({{"fmax(input, other)", extreme_number<GreaterEqual>},
                 kFunction,
                 {"torch.fmax(x, y)"},
                 "both",
                 Autocast::Leave,
                 "chooses the other operand"});
  ops.push_back({{"fmin(input, other)", extreme_number<LessEqual>},
                 kFunction,
                 {"torch.fmin(x, y)"},
                 "both",
                 Autocast::Leave,
                 "chooses the other operand"});
  ops.push_back({{"nan_to_num(input, nan=0.0, posinf=None, neginf=None)", nan_to_num},
                 kWritable,
                 {"x.nan_to_num()", "torch.nan_to_num((c - 0.5).log() / i, 1.0, 2.0, -3.0)"},
                 "input",
                 Autocast::Leave,
                 "replaces it"});
}

}  // namespace culprit::engine::ops
