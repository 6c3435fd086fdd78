// Variances, norms and distances.
#include <cmath>

#include "base/input_error.h"
#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/concat.h"
#include "engine/ops/families.h"
#include "engine/ops/map.h"
#include "engine/ops/matmul.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/unary.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"

namespace culprit::engine::ops {
namespace {

using Axes = const std::optional<Dims>&;

Tensor centered(const Tensor& input, const Fold& fold) {
  const DType dtype = widened(input.dtype());
  const Tensor center = fold.reduce(ReduceOp::Sum, input, dtype, static_cast<double>(fold.count()));
  return map(MapOp::Sub, {input, fold.restore(center)}, {.dtype = dtype});
}

/// grad / result, and 0 where the result is 0: the subgradient that PyTorch takes at a norm's kink.
Tensor over_nonzero(const Tensor& grad, const Tensor& result) {
  return zero_where(map(MapOp::Equal, {result, 0}), grad / result);
}

/// The variance, or with `root` the standard deviation.
Tensor spread_of(const Tensor& input, const Fold& fold, double correction, bool root) {
  if (!input.is_floating()) refuse("std and var only support floating point and complex dtypes");
  const double freedom = std::max(0.0, static_cast<double>(fold.count()) - correction);
  const Tensor variance = fold.reduce(ReduceOp::SumSquares, centered(input, fold), {}, freedom);
  Tensor result = cast(root ? sqrt(variance) : variance, input.dtype());
  if (Tape tape{input}) {
    const Saved x = tape.save(input), y = root ? tape.save(result) : Saved();
    tape.record(result, [=](Backward& back) {
      const Tensor scale = root ? over_nonzero(back.grad(), back[y]) : back.grad() * 2;
      back.give(0, centered(back[x], fold) * fold.restore(scale / freedom));
    });
  }
  return result;
}

template <bool Root, bool WithMean>
Value moments(const Tensor& input, const Value& dim, std::optional<bool> unbiased, bool keepdim,
              std::optional<double> correction) {
  // x.var(False) is the older way to write unbiased=False.
  const auto* flag = dim.get_if<bool>();
  const Dims axes = flag != nullptr || dim.is_none() ? Dims() : to_dims(dim);
  const double fewer = correction.value_or(flag != nullptr ? *flag : unbiased.value_or(true));
  Tensor result = spread_of(input, Fold(input.shape(), axes, keepdim), fewer, Root);
  return WithMean ? make_tuple({result, mean(input, axes, keepdim)}) : result;
}

Tensor norm_values(const Tensor& x, double order, const Fold& fold) {
  const DType wide = widened(x.dtype());
  if (order == 2) return map(MapOp::Sqrt, {fold.reduce(ReduceOp::SumSquares, x, wide)}, {.dtype = x.dtype()});
  if (order == 1) return fold.reduce(ReduceOp::SumAbs, x);
  if (order == 0) return fold.reduce(ReduceOp::CountNonzero, x);
  if (order == HUGE_VAL) return fold.reduce(ReduceOp::MaxAbs, x);
  const Tensor sizes = map(MapOp::Abs, {x}, {.dtype = wide});
  if (order == -HUGE_VAL) return fold.reduce(ReduceOp::Min, sizes, x.dtype());
  return cast(pow(fold.reduce(ReduceOp::Sum, pow(sizes, order)), 1 / order), x.dtype());
}

Tensor norm_gradient(const Tensor& grad, const Tensor& x, const Tensor& norm, double order,
                     const Fold& fold) {
  if (order == 2) return x * fold.restore(over_nonzero(grad, norm));
  if (order == 1) return sign(x) * fold.restore(grad);
  if (order == 0) return {};
  if (std::isinf(order)) return sign(x) * share_among_equals(fold, grad, abs(x), norm);
  const Tensor slope = zero_where(map(MapOp::Equal, {x, 0}), sign(x) * pow(abs(x), order - 1));
  return slope * fold.restore(over_nonzero(grad, pow(norm, order - 1)));
}

void check_norm_input(const Tensor& input) {
  if (input.is_floating()) return;
  refuse("linalg.vector_norm: Expected a floating point or complex tensor as input. Got {}",
         scalar_name(input.dtype()));
}

Tensor norm(const Tensor& input, const Value& order, Axes axes, bool keepdim, std::optional<DType> dtype) {
  const std::string* name = order.text();
  if (name != nullptr && *name != "fro") {
    throw InputError(fmt::format("the norm '{}' is not supported", *name), "use a number, or 'fro'");
  }
  const double power = name != nullptr || order.is_none() ? 2 : order.number();
  return vector_norm(dtype ? cast(input, *dtype) : input, power, axes.value_or(Dims()), keepdim);
}

/// Given a number and two axes, `linalg.norm` means a matrix norm: the extreme sum of a column or a row.
Tensor linalg_norm(const Tensor& input, const Value& order, Axes axes, bool keepdim,
                   std::optional<DType> dtype) {
  Dims over = axes ? wrap_axes(*axes, input.dim()) : all_axes(input.dim());
  if (!order.is_number() || over.size() == 1) return norm(input, order, axes, keepdim, dtype);
  if (over.size() != 2) refuse("linalg.norm: the input must be 1D or 2D, or dim of length 1 or 2");
  const double power = order.number();
  if (std::isinf(power)) {
    std::swap(over[0], over[1]);
  } else if (std::abs(power) != 1) {
    throw InputError("matrix norms that need singular values are not supported", "use 1, inf or 'fro'");
  }
  return (power > 0 ? amax : amin)(norm(input, 1, Dims{over[0]}, true, dtype), over, keepdim);
}

/// The norm of a - b, which saves the two operands and not their difference.
Tensor distance(const Tensor& a, const Tensor& b, double order, const Dims& axes) {
  const Tensor difference = map(MapOp::Sub, {a, b});
  check_norm_input(difference);
  const Fold fold(difference.shape(), axes, false);
  Tensor result = norm_values(difference, order, fold);
  if (Tape tape{a, b}) {
    const Saved left = tape.save(a), right = tape.save(b), y = tape.save(result);
    tape.record(result, [=](Backward& back) {
      Tensor grad = back[left] - back[right];
      if (order == 1) {  // In place, since the differences of all pairs of rows are large.
        map_into(grad, MapOp::Sign, {grad});
        map_into(grad, MapOp::Mul, {grad, fold.restore(back.grad())});
      } else {
        grad = norm_gradient(back.grad(), grad, back[y], order, fold);
      }
      if (grad && back.needs(0)) back.give(0, grad);
      if (grad && back.needs(1)) back.give(1, -sum_to(grad, back.input_shape(1)));
    });
  }
  return result;
}

/// For `a` [..., n, 1, width] and `b` [..., 1, m, width]. A CPU takes a few of the n rows at a time, so that
/// their differences stay in its cache. Halves would lose digits as the bands' gradients add up.
Tensor distances_by_bands(const Tensor& a, const Tensor& b, double order) {
  constexpr std::int64_t kBandSize = 1 << 20;
  const std::int64_t rows = a.size(-3), size = broadcast_shapes(a.shape(), b.shape()).product();
  if (size <= kBandSize || !context().backend->is_host() || is_half(a.dtype()))
    return distance(a, b, order, {-1});
  const std::int64_t height = std::max<std::int64_t>(kBandSize / (size / rows), 1);
  std::vector<Tensor> bands;
  for (std::int64_t top = 0; top < rows; top += height)
    bands.push_back(distance(narrow(a, -3, top, std::min(height, rows - top)), b, order, {-1}));
  const Tensor result = cat(bands, -2);
  return also_saving(result, {result});
}

/// The distances between rows from |a|² + |b|² - 2 a·b, which is far faster and a little less exact.
Tensor distances_by_product(const Tensor& a, const Tensor& b) {
  const auto row_totals = [](ReduceOp op, const Tensor& rows) {
    return Fold(rows.shape(), {-1}, true).reduce(op, rows);
  };
  const auto flipped = [](const Tensor& rows) { return transpose(rows.detach(), -1, -2); };
  const Tensor squares = row_totals(ReduceOp::SumSquares, a) + flipped(row_totals(ReduceOp::SumSquares, b));
  Tensor result = sqrt(clamp(matrix_product(a, flipped(b), -2, squares), 0, {}));
  if (Tape tape{a, b}) {
    const Saved rows[] = {tape.save(a), tape.save(b)}, y = tape.save(result);
    tape.record(result, [=](Backward& back) {
      const Tensor pulls = over_nonzero(back.grad(), back[y]);
      for (const int side : {0, 1}) {
        if (!back.needs(side)) continue;
        const Tensor own = side == 0 ? pulls : flipped(pulls);
        back.give(side, matrix_product(own, back[rows[1 - side]], -1,
                                       back[rows[side]] * row_totals(ReduceOp::Sum, own)));
      }
    });
  }
  return result;
}

Tensor cdist(const Tensor& a, const Tensor& b, double order, const std::string& mode) {
  if (a.dim() < 2 || b.dim() < 2) refuse("cdist only supports at least 2D tensors");
  if (a.size(-1) != b.size(-1)) {
    refuse("X1 and X2 must have the same number of columns. X1: {} X2: {}", a.size(-1), b.size(-1));
  }
  if (a.dtype() != b.dtype())
    refuse("expected scalar type {} but found {}", scalar_name(a.dtype()), scalar_name(b.dtype()));
  check_floating(a, "cdist");
  if (order < 0) refuse("cdist only supports non-negative p values");
  const bool many = std::max(a.size(-2), b.size(-2)) > 25 && mode != "donot_use_mm_for_euclid_dist";
  if (order == 2 && (many || mode == "use_mm_for_euclid_dist")) return distances_by_product(a, b);
  return distances_by_bands(unsqueeze(a, -2), unsqueeze(b, -3), order);
}

}  // namespace

Tensor var(const Tensor& input, const Dims& axes, double correction, bool keepdim) {
  return spread_of(input, Fold(input.shape(), axes, keepdim), correction, false);
}

Tensor vector_norm(const Tensor& input, double order, const Dims& axes, bool keepdim) {
  check_norm_input(input);
  const Fold fold(input.shape(), axes, keepdim);
  Tensor result = norm_values(input, order, fold);
  if (Tape tape{input}) {
    tape.record(result, [order, fold, x = tape.save(input), y = tape.save(result)](Backward& back) {
      back.give(0, norm_gradient(back.grad(), back[x], back[y], order, fold));
    });
  }
  return result;
}

void declare_statistics(OpList& ops) {
  ops.push_back({{"var(input, dim|axis=None, unbiased=None, keepdim|keepdims=False, *, correction=None)",
                  moments<false, false>},
                 kFunction,
                 {"x.var()", "x.var(False)", "x_2x3x4.var((0, 2), unbiased=False, keepdim=True)"},
                 "input"});
  ops.push_back({{"std(input, dim|axis=None, unbiased=None, keepdim|keepdims=False, *, correction=None)",
                  moments<true, false>},
                 kFunction,
                 {"x.std(1)", "x.std(correction=0)"},
                 "input, result"});
  ops.push_back(
      {{"var_mean(input, dim=None, unbiased=None, keepdim=False, *, correction=None)", moments<false, true>},
       kTorch,
       {"torch.var_mean(x, 0)"},
       "input"});
  ops.push_back(
      {{"std_mean(input, dim=None, unbiased=None, keepdim=False, *, correction=None)", moments<true, true>},
       kTorch,
       {"torch.std_mean(x, 1, keepdim=True)"},
       "input, the deviation"});
  ops.push_back({{"norm(input, p='fro', dim=None, keepdim=False, *, dtype=None)", norm},
                 kFunction,
                 {"x.norm()", "x.norm(1, 0)", "x.norm(3, 1, True)", "x.norm(float('inf'), 1)",
                  "x.norm(-float('inf'))", "x.norm(0.5, 0)"},
                 "input, result",
                 Autocast::Float32});
  ops.push_back({.function = {"vector_norm(x, ord=2, dim=None, keepdim=False, *, dtype=None)", norm},
                 .examples = {"torch.linalg.vector_norm(x, dim=-1)"},
                 .saves = "input, result",
                 .autocast = Autocast::Float32,
                 .also_in = "torch.linalg"});
  ops.push_back({.function = {"norm(A, ord=None, dim|axis=None, keepdim=False, *, dtype=None)", linalg_norm},
                 .examples = {"torch.linalg.norm(x)", "torch.linalg.norm(x, 1, dim=1)",
                              "torch.linalg.norm(x, 1)", "torch.linalg.norm(x, float('inf'))"},
                 .saves = "input, result",
                 .autocast = Autocast::Float32,
                 .also_in = "torch.linalg"});
  ops.push_back({{"dist(input, other, p=2)",
                  [](const Tensor& a, const Tensor& b, double order) { return distance(a, b, order, {}); }},
                 kFunction,
                 {"torch.dist(x, y)", "x.dist(y_4, 1)"},
                 "both, result",
                 Autocast::Float32});
  ops.push_back(
      {{"cdist(x1, x2, p=2.0, compute_mode='use_mm_for_euclid_dist_if_necessary')", cdist},
       kTorch,
       {"torch.cdist(x, y_5x4)", "torch.cdist(x_2x2x9, y_26x9 + 1)", "torch.cdist(x_2x3x4, y_2x2x4, p=1)"},
       "both, result",
       Autocast::Float32});
}

}  // namespace culprit::engine::ops
