// Ops that pick elements by their rank.
#include "engine/ops/sort.h"

#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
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

Value as_tuple(const Picked& picked) {
  static const std::vector<Symbol> fields{"values", "indices"};
  return make_tuple({picked.values, picked.indices}, fields);
}

std::int64_t length(const Tensor& input, int axis) { return input.dim() == 0 ? 1 : input.size(axis); }

int nonempty_axis(const Tensor& input, std::int64_t dim) {
  const int axis = wrap_axis(dim, input.dim());
  if (length(input, axis) == 0) refuse("Expected reduction dim {} to have non-zero size.", axis);
  return axis;
}

/// The gradient goes back to the positions that were picked.
Picked record(Picked picked, const Tensor& input, int axis, bool keepdim) {
  if (Tape tape{input}) {
    const Fold fold(input.shape(), {axis}, keepdim);
    tape.record(picked.values, [fold, axis, index = tape.save(picked.indices)](Backward& back) {
      back.give(0, scatter_gradient(fold.restore(back.grad()), axis, fold.restore(back[index]),
                                    back.input_shape(0)));
    });
  }
  return picked;
}

Picked extreme_along(const Tensor& input, std::int64_t dim, bool keepdim, bool largest) {
  const int axis = nonempty_axis(input, dim);
  const Fold fold(input.shape(), {axis}, keepdim);
  Picked picked{Tensor::empty(fold.result_shape(), input.dtype()),
                Tensor::empty(fold.result_shape(), DType::Int64)};
  const Tensor values = with_an_axis(fold.restore(picked.values));
  const Tensor indices = with_an_axis(fold.restore(picked.indices)), in = with_an_axis(input);
  launch(kernels::ArgReduce{
      .values = write(values), .indices = write(indices), .in = read(in), .axis = axis, .largest = largest});
  return record(std::move(picked), input, axis, keepdim);
}

template <bool Largest>
Value extreme(const Tensor& input, const Value& dim, bool keepdim, const Value& other) {
  if (dim.is_tensor() || !other.is_none()) {
    return (Largest ? maximum : minimum)(input, (other.is_none() ? dim : other).tensor());
  }
  if (dim.is_none()) return (Largest ? amax : amin)(input, {}, false);
  return as_tuple(extreme_along(input, dim.integer(), keepdim, Largest));
}

template <bool Largest>
Tensor arg_extreme(const Tensor& input, std::optional<std::int64_t> dim, bool keepdim) {
  if (input.dtype() == DType::Bool)
    refuse("{}(): does not support bool input", Largest ? "argmax" : "argmin");
  if (dim) return extreme_along(input.detach(), *dim, keepdim, Largest).indices;
  const Tensor index = extreme_along(flatten(input.detach()), 0, false, Largest).indices;
  return keepdim ? reshape_result(index, Dims::filled(input.dim(), 1)) : index;
}

Value sort(const Tensor& input, std::int64_t dim, bool descending, const Value& /*stable*/) {
  return as_tuple(sorted(input, wrap_axis(dim, input.dim()), descending));
}

Tensor argsort(const Tensor& input, std::int64_t dim, bool descending, const Value& /*stable*/) {
  return sorted(input.detach(), wrap_axis(dim, input.dim()), descending).indices;
}

Value topk(const Tensor& input, std::int64_t count, std::int64_t dim, bool largest, bool /*sorted*/) {
  const int axis = wrap_axis(dim, input.dim());
  if (count < 0 || count > length(input, axis)) refuse("selected index k out of range");
  return as_tuple(sorted(input, axis, largest, count));
}

/// The element at a place in sorted order. NaN sorts last, and with `nan_wins` is picked wherever it is.
Picked by_rank(const Tensor& input, int axis, std::int64_t rank, bool keepdim, bool nan_wins) {
  const Tensor in = with_an_axis(input);
  const Tensor order =
      Tensor::empty(with_size(in.shape(), axis, nan_wins ? in.size(axis) : rank + 1), DType::Int64);
  launch(kernels::Sort{.indices = write(order), .in = read(in), .axis = axis});
  const auto pick = [axis](const Tensor& from, const Tensor& at) {
    return gather_values(from, axis, at, at.shape());
  };
  const Tensor has_nan = map(MapOp::IsNan, {pick(in, narrow(order, axis, -1, 1))});
  const Tensor places = pick(order, where(has_nan, nan_wins ? -1 : rank, rank));
  const Dims shape = Fold(input.shape(), {axis}, keepdim).result_shape();
  return record({reshape_result(pick(in, places), shape), reshape_result(places, shape)}, input, axis,
                keepdim);
}

Value kthvalue(const Tensor& input, std::int64_t k, std::int64_t dim, bool keepdim) {
  const int axis = nonempty_axis(input, dim);
  if (k < 1 || k > length(input, axis)) {
    refuse("kthvalue(): selected number k out of range for dimension {}", axis);
  }
  return as_tuple(by_rank(input, axis, k - 1, keepdim, false));
}

Value median(const Tensor& input, std::optional<std::int64_t> dim, bool keepdim) {
  if (dim) {
    const int axis = nonempty_axis(input, *dim);
    return as_tuple(by_rank(input, axis, (length(input, axis) - 1) / 2, keepdim, true));
  }
  if (input.numel() == 0) return Tensor::full({}, std::numeric_limits<double>::quiet_NaN(), input.dtype());
  Tensor result = by_rank(flatten(input.detach()), 0, (input.numel() - 1) / 2, false, true).values;
  if (Tape tape{input}) {
    tape.record(result, [x = tape.save(input), y = tape.save(result)](Backward& back) {
      back.give(0, share_among_equals(Fold(back.input_shape(0), {}, false), back.grad(), back[x], back[y]));
    });
  }
  return result;
}

/// The places in sorted order, not yet whole numbers, that quantiles name.
Tensor quantile_ranks(const Value& q, std::int64_t last, const std::string& interpolation) {
  const Tensor fractions = tensor_from(q, DType::Float64);
  if (fractions.dim() > 1) refuse("quantile() q must be a scalar or 1D tensor");
  for (const double fraction : fractions.values()) {
    if (!(fraction >= 0 && fraction <= 1))
      refuse("quantile() q must be in the range [0, 1] but got {}", fraction);
  }
  Tensor ranks = with_an_axis(fractions) * last;
  if (interpolation == "linear") return ranks;
  if (interpolation == "lower") return map(MapOp::Floor, {ranks});
  if (interpolation == "higher") return map(MapOp::Ceil, {ranks});
  if (interpolation == "nearest") return map(MapOp::Round, {ranks});
  if (interpolation == "midpoint") return (map(MapOp::Floor, {ranks}) + map(MapOp::Ceil, {ranks})) / 2;
  refuse("quantile() interpolation must be one of linear, lower, higher, midpoint or nearest, but got {}",
         interpolation);
}

Tensor quantile(const Tensor& input, const Value& q, std::optional<std::int64_t> dim, bool keepdim,
                const std::string& interpolation) {
  if (input.dtype() < DType::Float32) refuse("quantile() input tensor must be either float or double dtype");
  if (input.numel() == 0) refuse("quantile() input tensor must be non-empty");
  const Tensor columns = dim && input.dim() > 0 ? move_axis(input, *dim, 0) : flatten(input);
  const Tensor order = sorted(columns, 0, false).values;
  const std::int64_t last = order.size(0) - 1;
  const Tensor has_nan = map(MapOp::IsNan, {narrow(order.detach(), 0, last, 1)});
  const Tensor ranks =
      where(has_nan, last, along_axis(quantile_ranks(q, last, interpolation), 0, order.dim()));
  const auto at = [&](MapOp rounding) {
    return gather(order, 0, map(rounding, {ranks}, {.dtype = DType::Int64}));
  };
  const Tensor below = at(MapOp::Floor);
  const Tensor weight = map(MapOp::Fmod, {ranks, 1}, {.dtype = input.dtype()});
  Dims shape = Fold(input.shape(), dim ? Dims{*dim} : Dims(), keepdim).result_shape();
  if (q.is_tensor() && q.tensor().dim() == 1) shape.insert(0, ranks.size(0));
  return reshape_result(contiguous(below + (at(MapOp::Ceil) - below) * weight), shape);
}

Tensor searchsorted(const Tensor& sequence, const Value& values, bool out_int32, bool right,
                    const std::optional<std::string>& side) {
  const Tensor found = search_sorted(sequence, values.is_tensor() ? values.tensor() : tensor_from(values),
                                     right || side == "right");
  return out_int32 ? cast(found, DType::Int32) : found;
}

Tensor bucketize(const Value& values, const Tensor& boundaries, bool out_int32, bool right) {
  if (boundaries.dim() != 1)
    refuse("boundaries tensor must be 1 dimension, but got dim({})", boundaries.dim());
  return searchsorted(boundaries, values, out_int32, right, {});
}

}  // namespace

Picked sorted(const Tensor& input, int axis, bool descending, std::optional<std::int64_t> count) {
  const auto output = [&](DType dtype) {
    return count && input.dim() > 0 ? Tensor::empty(with_size(input.shape(), axis, *count), dtype)
                                    : Tensor::empty_like(input, dtype);
  };
  Picked picked{output(input.dtype()), output(DType::Int64)};
  const Tensor values = with_an_axis(picked.values), indices = with_an_axis(picked.indices);
  const Tensor in = with_an_axis(input);
  launch(kernels::Sort{.values = write(values),
                       .indices = write(indices),
                       .in = read(in),
                       .axis = axis,
                       .descending = descending});
  return record(std::move(picked), input, axis, true);
}

Tensor search_sorted(const Tensor& sequence, const Tensor& values, bool right) {
  const int leading = sequence.dim() - 1;
  if (leading < 0) refuse("torch.searchsorted(): boundaries tensor should have positive dimension");
  const Dims rows = sizes_between(sequence.shape(), 0, leading);
  if (leading > 0 && (values.dim() != sequence.dim() || sizes_between(values.shape(), 0, leading) != rows)) {
    refuse(
        "torch.searchsorted(): the first N-1 dimensions of boundaries tensor and input value tensor must "
        "match, "
        "but we got {} and {}",
        sequence.shape(), values.shape());
  }
  const DType dtype = promote_types(sequence.dtype(), values.dtype());
  const Dims shape{rows.product(), sizes_between(values.shape(), leading, values.dim()).product()};
  const Tensor table = reshape(cast(sequence.detach(), dtype), {rows.product(), sequence.size(-1)});
  const Tensor wanted = reshape(cast(values.detach(), dtype), shape),
               out = Tensor::empty(shape, DType::Int64);
  launch(kernels::SearchSorted{
      .out = write(out), .sorted = read(table), .values = read(wanted), .right = right});
  return reshape_result(out, values.shape());
}

void declare_sort(OpList& ops) {
  constexpr std::string_view kSortsLast = "sorts it last";
  constexpr std::string_view kExtremeSaves = "input and result; with `dim`, the indices; with `other`, both";
  ops.push_back(
      {{"max(input, dim|axis=None, keepdim|keepdims=False, *, other=None)", extreme<true>},
       kFunction,
       {"x.max()", "x.max(1)", "x.t().max(0, keepdim=True).values", "torch.max(x, y)", "x_0d.max(0)"},
       kExtremeSaves});
  ops.push_back({{"min(input, dim|axis=None, keepdim|keepdims=False, *, other=None)", extreme<false>},
                 kFunction,
                 {"x.min()", "x.min(dim=0)", "torch.min(x, y)", "k.min()"},
                 kExtremeSaves});
  ops.push_back({{"argmax(input, dim|axis=None, keepdim|keepdims=False)", arg_extreme<true>},
                 kFunction,
                 {"x.argmax(1)", "x.t().argmax()", "i.argmax(0, True)"}});
  ops.push_back({{"argmin(input, dim|axis=None, keepdim|keepdims=False)", arg_extreme<false>},
                 kFunction,
                 {"x.argmin(-1)", "x.argmin(keepdim=True)"}});
  ops.push_back({{"sort(input, dim=-1, descending=False, *, stable=False)", sort},
                 kFunction,
                 {"x.sort()", "x.t().sort(0, descending=True)", "i.sort(stable=True)"},
                 "indices"});
  ops.push_back({{"argsort(input, dim=-1, descending=False, *, stable=False)", argsort},
                 kFunction,
                 {"x.argsort(0, True)"}});
  ops.push_back({{"topk(input, k, dim=-1, largest=True, sorted=True)", topk},
                 kFunction,
                 {"x.topk(2)", "x.topk(2, 0, largest=False)"},
                 "indices",
                 Autocast::Leave,
                 kSortsLast});
  ops.push_back({{"kthvalue(input, k, dim=-1, keepdim=False)", kthvalue},
                 kFunction,
                 {"x.kthvalue(2)"},
                 "indices",
                 Autocast::Leave,
                 kSortsLast});
  ops.push_back({{"median(input, dim=None, keepdim=False)", median},
                 kFunction,
                 {"x.median()", "x.median(1)", "x.median(0, True)"},
                 "input and result; with `dim`, the indices"});
  ops.push_back(
      {{"quantile(input, q, dim=None, keepdim=False, *, interpolation='linear')", quantile},
       kFunction,
       {"x.quantile(0.3)", "x.quantile(c_2, 1, True)", "x.quantile(0.4, 0, interpolation='midpoint')"},
       "",
       Autocast::Leave,
       "refuses it in q"});
  ops.push_back(
      {{"searchsorted(sorted_sequence, input, *, out_int32=False, right=False, side=None)", searchsorted},
       kTorch,
       {"torch.searchsorted(c.sort()[0], d_3x2)", "torch.searchsorted(torch.arange(3), i, right=True)"}});
  ops.push_back({{"bucketize(input, boundaries, *, out_int32=False, right=False)", bucketize},
                 kTorch,
                 {"torch.bucketize(c, torch.tensor([0.25, 0.5]))"}});
}

}  // namespace culprit::engine::ops
