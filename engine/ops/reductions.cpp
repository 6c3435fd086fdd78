#include "engine/ops/reductions.h"

#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/families.h"
#include "engine/ops/map.h"
#include "engine/ops/shapes.h"
#include "engine/ops/unary.h"
#include "engine/ops/where.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"
#include "engine/values/containers.h"

namespace culprit::engine::ops {

Fold::Fold(const Dims& shape, const Dims& axes, bool keepdim) : shape_(shape), keepdim_(keepdim) {
  for (const std::int64_t axis : axes.empty() ? all_axes(shape.size()) : wrap_axes(axes, shape.size())) {
    axes_ |= 1U << axis;
    if (axis < shape.size()) count_ *= shape[axis];
  }
}

Dims Fold::result_shape() const {
  Dims shape;
  for (int axis = 0; axis < shape_.size(); ++axis) {
    if (keepdim_ || !folds(axis)) shape.push_back(folds(axis) ? 1 : shape_[axis]);
  }
  return shape;
}

Tensor Fold::reduce(ReduceOp op, const Tensor& input, std::optional<DType> dtype, double divisor) const {
  Tensor result = Tensor::empty(result_shape(), dtype.value_or(input.dtype()));
  const Tensor out = restore(result);
  launch(kernels::Reduce{.op = op, .out = write(out), .in = read(input), .divisor = divisor});
  return result;
}

Tensor Fold::restore(const Tensor& result) const {
  if (keepdim_) return result;
  Dims shape = result.shape(), strides = result.strides();
  for (int axis = 0; axis < shape_.size(); ++axis) {
    if (!folds(axis)) continue;
    shape.insert(axis, 1);
    strides.insert(axis, 1);
  }
  return result.alias(shape, strides, result.offset());
}

Tensor share_among_equals(const Fold& fold, const Tensor& grad, const Tensor& input, const Tensor& result) {
  // If any element is NaN, so is the result.
  const Tensor chosen =
      map(MapOp::LogicalOr, {map(MapOp::Equal, {input, fold.restore(result)}), map(MapOp::IsNan, {input})});
  return chosen * fold.restore(grad / fold.reduce(ReduceOp::CountNonzero, chosen, DType::Int64));
}

namespace {

using Axes = const std::optional<Dims>&;

Tensor divided_sum(const Tensor& input, const Fold& fold, double divisor) {
  Tensor result = fold.reduce(ReduceOp::Sum, input, accumulated(input.dtype()), divisor);
  if (Tape tape{input}) {
    tape.record(result, [fold, divisor](Backward& back) {
      back.give(0, fold.spread(divisor == 1 ? back.grad() : back.grad() / divisor));
    });
  }
  return result;
}

Tensor extreme(ReduceOp op, const Tensor& input, const Dims& axes, bool keepdim) {
  const Fold fold(input.shape(), axes, keepdim);
  if (fold.count() == 0) {
    refuse("{}(): Expected reduction dim to {}.", op == ReduceOp::Max ? "max" : "min",
           axes.empty() ? "be specified for input.numel() == 0" : "have non-zero size");
  }
  Tensor result = fold.reduce(op, input);
  if (Tape tape{input}) {
    tape.record(result, [fold, x = tape.save(input), y = tape.save(result)](Backward& back) {
      back.give(0, share_among_equals(fold, back.grad(), back[x], back[y]));
    });
  }
  return result;
}

Tensor prod(const Tensor& input, const Dims& axes, bool keepdim) {
  const Fold fold(input.shape(), axes, keepdim);
  Tensor result = fold.reduce(ReduceOp::Prod, input, accumulated(input.dtype()));
  if (Tape tape{input}) {
    tape.record(result, [fold, x = tape.save(input), y = tape.save(result)](Backward& back) {
      // The product of the other elements is result / x, except at a zero, where it matters only if no
      // other element is zero too.
      const Tensor zero = map(MapOp::Equal, {back[x], 0});
      const Tensor alone = map(MapOp::Equal, {fold.reduce(ReduceOp::CountNonzero, zero, DType::Int64), 1});
      const Tensor rest = where(alone, fold.reduce(ReduceOp::Prod, where(zero, 1, back[x])), 0);
      back.give(0,
                where(zero, fold.restore(rest), fold.restore(back[y]) / back[x]) * fold.restore(back.grad()));
    });
  }
  return result;
}

Tensor nansum(const Tensor& input, const Dims& axes, bool keepdim) {
  const Fold fold(input.shape(), axes, keepdim);
  Tensor result =
      fold.reduce(ReduceOp::Sum, zero_where(map(MapOp::IsNan, {input}), input), accumulated(input.dtype()));
  if (Tape tape{input}) {
    tape.record(result, [fold, x = tape.save(input)](Backward& back) {
      back.give(0, map(MapOp::Equal, {back[x], back[x]}) * fold.restore(back.grad()));
    });
  }
  return result;
}

Tensor nanmean(const Tensor& input, const Dims& axes, bool keepdim) {
  check_floating(input, "nanmean");
  return nansum(input, axes, keepdim) / sum(map(MapOp::Equal, {input, input}), axes, keepdim);
}

template <Tensor (*Reduction)(const Tensor&, const Dims&, bool)>
Tensor over_axes(const Tensor& input, Axes axes, bool keepdim) {
  return Reduction(input, axes.value_or(Dims()), keepdim);
}

template <Tensor (*Reduction)(const Tensor&, const Dims&, bool)>
Tensor in_dtype(const Tensor& input, Axes axes, bool keepdim, std::optional<DType> dtype) {
  const Tensor result = over_axes<Reduction>(dtype ? cast(input, *dtype) : input, axes, keepdim);
  return dtype ? cast(result, *dtype) : result;
}

template <ReduceOp Test>
Tensor truth(const Tensor& input, const Dims& axes, bool keepdim) {
  const DType dtype = input.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool;
  return Fold(input.shape(), axes, keepdim).reduce(Test, input, dtype);
}

Tensor count_nonzero(const Tensor& input, Axes axes) {
  return Fold(input.shape(), axes.value_or(Dims()), false)
      .reduce(ReduceOp::CountNonzero, input, DType::Int64);
}

Value aminmax(const Tensor& input, Axes axes, bool keepdim) {
  return make_tuple({over_axes<amin>(input, axes, keepdim), over_axes<amax>(input, axes, keepdim)},
                    {"min", "max"});
}

}  // namespace

Tensor sum(const Tensor& input, const Dims& axes, bool keepdim) {
  return divided_sum(input, Fold(input.shape(), axes, keepdim), 1);
}

Tensor mean(const Tensor& input, const Dims& axes, bool keepdim) {
  if (!input.is_floating()) {
    refuse(
        "mean(): could not infer output dtype. Input dtype must be either a floating point or complex dtype. "
        "Got: {}",
        scalar_name(input.dtype()));
  }
  const Fold fold(input.shape(), axes, keepdim);
  return divided_sum(input, fold, static_cast<double>(fold.count()));
}

Tensor amax(const Tensor& input, const Dims& axes, bool keepdim) {
  return extreme(ReduceOp::Max, input, axes, keepdim);
}

Tensor amin(const Tensor& input, const Dims& axes, bool keepdim) {
  return extreme(ReduceOp::Min, input, axes, keepdim);
}

Tensor logsumexp(const Tensor& input, const Dims& axes, bool keepdim) {
  const Fold fold(input.shape(), axes, keepdim);
  const DType dtype = floating(input.dtype());
  // Subtract the maximum so that exp cannot overflow, unless it is infinite, which would give NaN.
  const Tensor top = fold.reduce(ReduceOp::Max, input, widened(dtype));
  const Tensor shift = zero_where(map(MapOp::IsInf, {top}), top);
  const Tensor powers = map(MapOp::Sub, {input, fold.restore(shift)}, {.dtype = widened(dtype)});
  map_into(powers, MapOp::Exp, {powers});
  Tensor result = map(MapOp::Add, {log(fold.reduce(ReduceOp::Sum, powers)), shift}, {.dtype = dtype});
  if (Tape tape{input}) {
    tape.record(result, [fold, x = tape.save(input), y = tape.save(result)](Backward& back) {
      back.give(0, exp(back[x] - fold.restore(back[y])) * fold.restore(back.grad()));
    });
  }
  return result;
}

void declare_reductions(OpList& ops) {
  ops.push_back({{"sum(input, dim|axis=None, keepdim|keepdims=False, *, dtype=None)", in_dtype<sum>},
                 kFunction,
                 {"x.sum()", "x.t().sum(-1)", "x_2x3x4.sum((0, 2), keepdim=True)", "x_0d.sum(0)", "m.sum(1)",
                  "k.sum(dtype=torch.float32)"},
                 "",
                 Autocast::Float32});
  ops.push_back({{"mean(input, dim|axis=None, keepdim|keepdims=False, *, dtype=None)", in_dtype<mean>},
                 kFunction,
                 {"x.mean()", "x_2x3x4.mean([1, 2])", "x.mean(0, True)", "k.mean(dtype=torch.float32)"}});
  ops.push_back({{"prod(input, dim|axis=None, keepdim|keepdims=False, *, dtype=None)", in_dtype<prod>},
                 kFunction,
                 {"x_4.prod()", "x.masked_fill(i == 0, 0).prod(1)", "k.prod(0)"},
                 "input, result",
                 Autocast::Float32});
  ops.push_back({{"nansum(input, dim|axis=None, keepdim|keepdims=False, *, dtype=None)", in_dtype<nansum>},
                 kFunction,
                 {"(x + (c - 0.25).log()).nansum(1)"},
                 "input",
                 Autocast::Leave,
                 "leaves it out"});
  ops.push_back({{"nanmean(input, dim|axis=None, keepdim|keepdims=False, *, dtype=None)", in_dtype<nanmean>},
                 kFunction,
                 {"(x + (c - 0.25).log()).nanmean()"},
                 "input",
                 Autocast::Leave,
                 "leaves it out"});
  ops.push_back({{"amax(input, dim|axis=None, keepdim|keepdims=False)", over_axes<amax>},
                 kFunction,
                 {"x_2x3x4.amax((1, 2))", "k.amax(0, keepdim=True)"},
                 "input, result"});
  ops.push_back({{"amin(input, dim|axis=None, keepdim|keepdims=False)", over_axes<amin>},
                 kFunction,
                 {"x.amin(-1)"},
                 "input, result"});
  ops.push_back({{"aminmax(input, *, dim=None, keepdim=False)", aminmax},
                 kFunction,
                 {"x.aminmax(dim=1)"},
                 "input, results"});
  ops.push_back({.function = {"logsumexp(input, dim|axis, keepdim|keepdims=False)", logsumexp},
                 .spellings = kFunction,
                 .examples = {"x.logsumexp(1)", "(x * 50).logsumexp((0, 1), keepdim=True)"},
                 .saves = "input, result",
                 .autocast = Autocast::Float32,
                 .also_in = "torch.special"});
  ops.push_back({{"any(input, dim|axis=None, keepdim|keepdims=False)", over_axes<truth<ReduceOp::Any>>},
                 kFunction,
                 {"m.any()", "(i * j).any(0)"}});
  ops.push_back({{"all(input, dim|axis=None, keepdim|keepdims=False)", over_axes<truth<ReduceOp::All>>},
                 kFunction,
                 {"m.all()", "i.all(0, keepdim=True)"}});
  ops.push_back({{"count_nonzero(input, dim=None)", count_nonzero}, kFunction, {"i.count_nonzero(1)"}});
}

}  // namespace culprit::engine::ops
