// Tests and operations on bits. None has a gradient.
#include <cmath>

#include "engine/ops/creation.h"
#include "engine/ops/families.h"
#include "engine/ops/gather.h"
#include "engine/ops/map.h"
#include "engine/ops/reductions.h"
#include "engine/ops/sort.h"
#include "engine/ops/views.h"
#include "engine/tensor/errors.h"

namespace culprit::engine::ops {
namespace {

using enum MapOp;

template <MapOp Test>
Tensor test_one(const Tensor& input) {
  return map(Test, {input});
}

template <MapOp Test>
Tensor test_two(const Operand& a, const Operand& b) {
  return map(Test, {a, b});
}

Tensor on_bits(MapOp op, std::initializer_list<Operand> operands) {
  const DType dtype = result_type(operands);
  if (kernels::is_floating(dtype))
    refuse("bitwise operations are not implemented for '{}'", scalar_name(dtype));
  if (dtype != DType::Bool || op > BitXor) return map(op, operands);
  return map(op == BitNot   ? LogicalNot
             : op == BitAnd ? LogicalAnd
             : op == BitOr  ? LogicalOr
                            : LogicalXor,
             operands);
}

template <MapOp Bits>
Tensor combine_bits(const Operand& a, const Operand& b) {
  return on_bits(Bits, {a, b});
}

bool holds_everywhere(const Tensor& mask) {
  return Fold(mask.shape(), {}, false).reduce(ReduceOp::All, mask).item() != 0;
}

Tensor isclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  if (a.dtype() != b.dtype()) refuse("{} did not match {}", scalar_name(a.dtype()), scalar_name(b.dtype()));
  const MapOptions real{.dtype = floating(a.dtype())};
  const Tensor error = map(Abs, {map(Sub, {a, b}, real)});
  const Tensor allowed = map(Add, {atol, map(Abs, {b}, real)}, {.alpha = rtol});
  const Tensor near = map(LogicalAnd, {map(IsFinite, {error}), map(LessEqual, {error, allowed})});
  const Tensor close = map(LogicalOr, {near, map(Equal, {a, b})});
  return equal_nan ? map(LogicalOr, {close, map(LogicalAnd, {map(IsNan, {a}), map(IsNan, {b})})}) : close;
}

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  return holds_everywhere(isclose(a, b, rtol, atol, equal_nan));
}

bool equal(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return false;
  if (a.is(b) && !a.is_floating()) return true;
  // Large tensors that differ mostly do so from the start.
  if (a.numel() > 4096) {
    Dims corner = a.shape();
    for (std::int64_t axis = a.dim() - 1, room = 64; axis >= 0; room /= corner[axis--])
      corner[axis] = std::min(corner[axis], room);
    const auto start_of = [&](const Tensor& whole) {
      return whole.alias(corner, whole.strides(), whole.offset());
    };
    if (!holds_everywhere(map(Equal, {start_of(a), start_of(b)}))) return false;
  }
  return holds_everywhere(map(Equal, {a, b}));
}

Tensor isin(const Operand& sought, const Operand& among, bool /*assume_unique*/, bool invert) {
  const Tensor elements = (sought.is_number() ? tensor_from(sought) : sought.tensor()).detach();
  const MapOp comparison = invert ? NotEqual : Equal;
  if (!among.is_tensor()) return contiguous(map(comparison, {elements, among}));
  const Tensor row = reshape(among.tensor().detach(), {-1});
  if (row.numel() == 0) return Tensor::full(elements.shape(), invert ? 1 : 0, DType::Bool);
  if (elements.numel() <= 1024 / row.numel()) {  // Too few pairs to pay for a sort.
    const Tensor pairs = map(comparison, {reshape(elements, {elements.numel(), 1}), row});
    return reshape_result(
        Fold(pairs.shape(), {1}, false).reduce(invert ? ReduceOp::All : ReduceOp::Any, pairs),
        elements.shape());
  }
  const Tensor table = sorted(row, 0, false).values;
  const Tensor places = map(Minimum, {flatten(search_sorted(table, elements, false)), row.numel() - 1});
  return map(comparison,
             {reshape(gather_values(table, 0, places, places.shape()), elements.shape()), elements});
}

}  // namespace

void declare_comparisons(OpList& ops) {
  const auto comparison = [&ops](Native function, std::vector<std::string_view> examples, const char* alias) {
    ops.push_back({.function = std::move(function),
                   .spellings = kWritable,
                   .examples = std::move(examples),
                   .aliases = {alias}});
  };
  ops.push_back({{"eq(input, other)", test_two<Equal>}, kWritable, {"i == j", "i.eq(1.0)"}});
  comparison({"ne(input, other)", test_two<NotEqual>}, {"i != j"}, "not_equal");
  comparison({"lt(input, other)", test_two<Less>}, {"x < y_4", "i < 1.5"}, "less");
  comparison({"le(input, other)", test_two<LessEqual>}, {"i <= j"}, "less_equal");
  comparison({"gt(input, other)", test_two<Greater>}, {"x > 0", "1 > i"}, "greater");
  comparison({"ge(input, other)", test_two<GreaterEqual>}, {"i >= j"}, "greater_equal");

  ops.push_back({{"isnan(input)", test_one<IsNan>}, kFunction, {"torch.isnan(x.log())", "k.isnan()"}});
  ops.push_back({{"isinf(input)", test_one<IsInf>}, kFunction, {"torch.isinf(x / i)"}});
  ops.push_back({{"isfinite(input)", test_one<IsFinite>}, kFunction, {"torch.isfinite(x.log() / i)"}});
  ops.push_back({{"isposinf(input)",
                  [](const Tensor& x) {
                    return map(Equal, {x, HUGE_VAL});
                  }},
                 kFunction,
                 {"torch.isposinf(x / i)"}});
  ops.push_back({{"isneginf(input)",
                  [](const Tensor& x) {
                    return map(Equal, {x, -HUGE_VAL});
                  }},
                 kFunction,
                 {"torch.isneginf(x / i)"}});
  ops.push_back({{"isclose(input, other, rtol=1e-05, atol=1e-08, equal_nan=False)", isclose},
                 kFunction,
                 {"torch.isclose(p, q, 0.25, 0.125)", "torch.isclose(x.log(), y.log(), equal_nan=True)"}});
  ops.push_back({{"allclose(input, other, rtol=1e-05, atol=1e-08, equal_nan=False)", allclose},
                 kFunction,
                 {"(torch.allclose(x, x), torch.allclose(x, y))"}});
  ops.push_back({{"equal(input, other)", equal}, kFunction, {"(i.equal(i), i.equal(j), i.equal(i_4))"}});
  ops.push_back({{"isin(elements, test_elements, *, assume_unique=False, invert=False)", isin},
                 kTorch,
                 {"torch.isin(k, n_3)", "torch.isin(k * 1.0, n_3 * 1.0)", "torch.isin(i, 1, invert=True)"}});

  ops.push_back({{"logical_not(input)", test_one<LogicalNot>}, kWritable, {"i.logical_not()"}});
  ops.push_back({{"logical_and(input, other)", test_two<LogicalAnd>}, kWritable, {"m.logical_and(i)"}});
  ops.push_back({{"logical_or(input, other)", test_two<LogicalOr>}, kWritable, {"m.logical_or(i)"}});
  ops.push_back({{"logical_xor(input, other)", test_two<LogicalXor>}, kWritable, {"m.logical_xor(i)"}});
  ops.push_back({{"bitwise_not(input)", [](const Tensor& x) { return on_bits(BitNot, {x}); }},
                 kWritable,
                 {"~m", "~k"}});
  ops.push_back({{"bitwise_and(input, other)", combine_bits<BitAnd>}, kWritable, {"m & m_4", "k & 6"}});
  ops.push_back({{"bitwise_or(input, other)", combine_bits<BitOr>}, kWritable, {"m | m_4", "k | n"}});
  ops.push_back({{"bitwise_xor(input, other)", combine_bits<BitXor>}, kWritable, {"m ^ m_4", "k ^ n"}});
  ops.push_back({{"bitwise_left_shift(input, other)", combine_bits<ShiftLeft>},
                 kWritable,
                 {"k.bitwise_left_shift(i)"}});
  ops.push_back({{"bitwise_right_shift(input, other)", combine_bits<ShiftRight>},
                 kWritable,
                 {"k.bitwise_right_shift(1)"}});
}

}  // namespace culprit::engine::ops
