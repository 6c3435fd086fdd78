// Running totals and differences along an axis.
#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/concat.h"
#include "engine/ops/creation.h"
#include "engine/ops/families.h"
#include "engine/ops/gather.h"
#include "engine/ops/map.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"
#include "engine/values/containers.h"

namespace culprit::engine::ops {
namespace {

Tensor sums_from_end(const Tensor& input, int axis) { return cumulate(ReduceOp::Sum, input, axis, true); }

Tensor cumprod(const Tensor& input, std::int64_t dim) {
  const int axis = wrap_axis(dim, input.dim());
  Tensor result = cumulate(ReduceOp::Prod, input, axis);
  if (Tape tape{input}) {
    tape.record(result, [axis, x = tape.save(input), y = tape.save(result)](Backward& back) {
      // Dividing by x fails at a zero. The first zero gets the products without it, and later ones get 0.
      const Tensor zero = map(MapOp::Equal, {back[x], 0}, {.dtype = DType::Float32});
      const Tensor first = map(MapOp::Equal, {zero * cumulate(ReduceOp::Sum, zero, axis), 1});
      const Tensor without = cumulate(ReduceOp::Prod, where(first, 1, back[x]), axis);
      back.give(0, map(MapOp::Where, {zero, sums_from_end(back.grad() * without, axis),
                                      sums_from_end(back.grad() * back[y], axis) / back[x]}));
    });
  }
  return result;
}

template <Tensor (*Scan)(const Tensor&, std::int64_t)>
Tensor in_dtype(const Tensor& input, std::int64_t dim, std::optional<DType> dtype) {
  return dtype ? cast(Scan(cast(input, *dtype), dim), *dtype) : Scan(input, dim);
}

template <ReduceOp Extreme>
Value running_extreme(const Tensor& input, std::int64_t dim) {
  const int axis = wrap_axis(dim, input.dim());
  const Tensor values = Tensor::empty(input.shape(), input.dtype()),
               indices = Tensor::empty(input.shape(), DType::Int64);
  const Tensor out = with_an_axis(values), places = with_an_axis(indices), in = with_an_axis(input);
  launch(kernels::Cumulate{
      .op = Extreme, .out = write(out), .in = read(in), .axis = axis, .places = write(places)});
  if (Tape tape{input}) {
    tape.save(input);
    tape.record(values, [axis, index = tape.save(indices)](Backward& back) {
      back.give(0, scatter_gradient(back.grad(), axis, back[index], back.input_shape(0)));
    });
  }
  return make_tuple({values, indices}, {"values", "indices"});
}

Tensor diff(const Tensor& input, std::int64_t times, std::int64_t dim, const std::optional<Tensor>& before,
            const std::optional<Tensor>& after) {
  if (input.dim() == 0) refuse("diff expects input to be at least one-dimensional");
  const int axis = wrap_axis(dim, input.dim());
  if (times < 0) refuse("order must be non-negative but got {}", times);
  if (times == 0) return clone(input);
  Tensor result = before ? cat({*before, input}, axis) : input;
  if (after) result = cat({result, *after}, axis);
  for (; times > 0 && result.size(axis) > 0; --times) {
    const std::int64_t count = result.size(axis) - 1;
    const Tensor next = narrow(result, axis, 1, count), previous = narrow(result, axis, 0, count);
    result = result.dtype() == DType::Bool ? map(MapOp::LogicalXor, {next, previous}) : next - previous;
  }
  return result;
}

}  // namespace

Tensor cumulate(ReduceOp op, const Tensor& input, int axis, bool reverse) {
  Tensor result = Tensor::empty(input.shape(), accumulated(input.dtype()));
  const Tensor out = with_an_axis(result), in = with_an_axis(input);
  launch(kernels::Cumulate{.op = op, .out = write(out), .in = read(in), .axis = axis, .reverse = reverse});
  return result;
}

Tensor cumsum(const Tensor& input, std::int64_t axis) {
  const int along = wrap_axis(axis, input.dim());
  Tensor result = cumulate(ReduceOp::Sum, input, along);
  if (Tape tape{input}) {
    tape.record(result, [along](Backward& back) { back.give(0, sums_from_end(back.grad(), along)); });
  }
  return result;
}

void declare_scans(OpList& ops) {
  ops.push_back({{"cumsum(input, dim|axis, *, dtype=None)", in_dtype<cumsum>},
                 kWritable,
                 {"x.cumsum(1)", "m.cumsum(0)", "x_0d.cumsum(0)"},
                 "",
                 Autocast::Float32});
  ops.push_back({{"cumprod(input, dim|axis, *, dtype=None)", in_dtype<cumprod>},
                 kWritable,
                 {"x.cumprod(0)", "x.masked_fill(i == 0, 0).cumprod(1)"},
                 "input, result",
                 Autocast::Float32});
  ops.push_back({{"cummax(input, dim)", running_extreme<ReduceOp::Max>},
                 kFunction,
                 {"x.cummax(1)", "i.cummax(1)"},
                 "input, indices"});
  ops.push_back(
      {{"cummin(input, dim)", running_extreme<ReduceOp::Min>}, kFunction, {"x.cummin(0)"}, "input, indices"});
  ops.push_back({{"diff(input, n=1, dim=-1, prepend=None, append=None)", diff},
                 kFunction,
                 {"x.diff()", "torch.diff(x, 2, 0, prepend=y_1x4)", "m.diff()"}});
}

}  // namespace culprit::engine::ops
