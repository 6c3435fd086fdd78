// Copies of a tensor with other values at some positions.
#include "base/input_error.h"
#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/families.h"
#include "engine/ops/gather.h"
#include "engine/ops/map.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/errors.h"

namespace culprit::engine::ops {
namespace {

/// Where the elements of a source go.
struct Places {
  int axis;
  Tensor index;
  Dims shape;  ///< The source's.

  Tensor read(const Tensor& from) const { return gather_values(from, axis, index, shape); }
  Tensor written(ScatterOp op, const Tensor& into, const Tensor& source) const {
    Tensor result = copy_of(into);
    scatter_values(op, result, axis, index, source.broadcast_to(shape));
    return result;
  }
  Tensor filled(const Tensor& into, double value) const {
    return written(ScatterOp::Assign, into, Tensor::full({}, value, into.dtype()));
  }
};

void check_same_dtype(std::string_view op, const Tensor& input, const Tensor& source) {
  if (input.dtype() == source.dtype()) return;
  refuse("{}(): self ({}) and source ({}) must have the same scalar type", op, scalar_name(input.dtype()),
         scalar_name(source.dtype()));
}

/// The part of `source` that `index` covers, after the checks of a scatter.
Tensor covered_source(const Tensor& input, int axis, const Tensor& index, Tensor source) {
  check_same_dtype("scatter", input, source);
  if (index.numel() == 0) return reshape(narrow(flatten(source), 0, 0, 0), index.shape());
  const Dims given = with_an_axis(source).shape(), wanted = with_an_axis(index).shape();
  if (given.size() != wanted.size())
    refuse("Index tensor must have the same number of dimensions as src tensor");
  for (int other = 0; other < given.size(); ++other) {
    if (wanted[other] > given[other]) refuse("Expected index {} to be no larger than src {}", wanted, given);
    if (wanted[other] < given[other]) source = narrow(source, other, 0, wanted[other]);
  }
  check_gather_index("scatter", input, axis, index);
  return source.shape() == index.shape() ? source : reshape(source, index.shape());
}

Tensor scatter_add(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source) {
  const int axis = wrap_axis(dim, input.dim());
  return scattered(ScatterOp::Add, contiguous(input), axis, index,
                   covered_source(input, axis, index, source));
}

Tensor scatter(const Tensor& input, std::int64_t dim, const Tensor& index, const Operand& source,
               const std::optional<std::string>& reduce) {
  if (reduce && reduce != "add") {
    throw InputError(fmt::format("scatter with reduce='{}' is not supported", *reduce), "use scatter_reduce");
  }
  const int axis = wrap_axis(dim, input.dim());
  const Tensor values =
      source.is_tensor() ? source.tensor() : scalar_tensor(source, input.dtype()).broadcast_to(index.shape());
  return scattered(reduce ? ScatterOp::Add : ScatterOp::Assign, contiguous(input), axis, index,
                   covered_source(input, axis, index, values));
}

enum class Reduction : std::uint8_t { Sum, Mean, Prod, Max, Min };

Reduction reduction_named(const std::string& name) {
  constexpr std::string_view names[] = {"sum", "mean", "prod", "amax", "amin"};
  const auto* found = std::ranges::find(names, name);
  if (found == std::end(names)) {
    refuse("reduce argument must be either sum, prod, mean, amax or amin, got {}", name);
  }
  return static_cast<Reduction>(found - names);
}

/// For each place of the result, how many values a scatter_reduce takes from the source and the input.
Tensor counts(const Places& places, const Tensor& from_input, const Tensor& from_source) {
  return places.written(ScatterOp::Add, cast(from_input, DType::Int64), cast(from_source, DType::Int64));
}

/// 1 where the input takes part in a scatter_reduce, and 0 where the source replaces it.
Tensor included(const Places& places, const Tensor& input, bool include_self) {
  const Tensor all = full_like(input, 1, DType::Bool);
  return include_self ? all : places.filled(all, 0);
}

void give_reduced_gradients(Backward& back, Reduction reduction, const Places& places, const Tensor& input,
                            const Tensor& source, const Tensor& result, bool include_self) {
  Tensor of_input = included(places, input, include_self), of_source = Tensor::full({}, 1, DType::Bool);
  Tensor grad = back.grad();
  if (reduction == Reduction::Prod) {
    // Each value gets the product of the others, which is 0 if one of those is.
    const Tensor input_zero = of_input * map(MapOp::Equal, {input, 0}),
                 source_zero = map(MapOp::Equal, {source, 0});
    const Tensor zero_count = counts(places, input_zero, source_zero);
    const Tensor own = where(input_zero, 1, where(of_input, input, 1)), given = where(source_zero, 1, source);
    grad = grad * places.written(ScatterOp::Mul, own, given);
    of_input = of_input * map(MapOp::Equal, {zero_count, input_zero}) / own;
    of_source = map(MapOp::Equal, {places.read(zero_count), source_zero}) / given;
  } else if (reduction != Reduction::Sum) {
    if (reduction != Reduction::Mean) {
      of_input = of_input * map(MapOp::Equal, {input, result});
      of_source = map(MapOp::Equal, {source, places.read(result)});
    }
    grad = grad / counts(places, of_input, of_source);
  }
  if (back.needs(0)) back.give(0, grad * of_input);
  if (back.needs(1)) back.give(1, places.read(grad) * of_source);
}

Tensor scatter_reduce(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& given,
                      const std::string& name, bool include_self) {
  const Reduction reduction = reduction_named(name);
  const int axis = wrap_axis(dim, input.dim());
  const Tensor source = covered_source(input, axis, index, given);
  const Places places{axis, index, index.shape()};
  Tensor result = input;
  if (!include_self) {
    // Any of the source's values is as good a start for an extreme as an infinity is.
    result = reduction >= Reduction::Max ? places.written(ScatterOp::Assign, input, source)
                                         : places.filled(input, reduction == Reduction::Prod ? 1 : 0);
  }
  constexpr ScatterOp kOps[] = {ScatterOp::Add, ScatterOp::Add, ScatterOp::Mul, ScatterOp::Max,
                                ScatterOp::Min};
  result = places.written(kOps[static_cast<int>(reduction)], result, source);
  if (reduction == Reduction::Mean) {
    const Tensor count =
        counts(places, included(places, input, include_self), Tensor::full({}, 1, DType::Bool));
    map_into(result, input.is_floating() ? MapOp::Div : MapOp::FloorDiv, {result, count});
  }
  if (Tape tape{input, source}) {
    const Saved x = tape.save(input), at = tape.save(index), values = tape.save(source),
                y = tape.save(result);
    tape.record(result, [=](Backward& back) {
      give_reduced_gradients(back, reduction, {axis, back[at], back[at].shape()}, back[x], back[values],
                             back[y], include_self);
    });
  }
  return result;
}

/// index_add and index_copy: the source's slices along an axis go to a list of positions.
Tensor scatter_slices(std::string_view name, ScatterOp op, const Tensor& input, std::int64_t dim,
                      const Tensor& index, const Tensor& source) {
  const int axis = wrap_axis(dim, input.dim());
  check_same_dtype(name, input, source);
  if (with_an_axis(source).shape() != with_size(with_an_axis(input).shape(), axis, index.numel())) {
    refuse(
        "{}(): source tensor shape must match self tensor shape, with one slice for each of the {} indices "
        "in "
        "dimension {}. Got self.shape = {} source.shape = {}",
        name, index.numel(), axis, input.shape(), source.shape());
  }
  check_index_list(name, input, axis, index);
  return scattered(op, contiguous(input), axis, along_axis(index, axis, input.dim()), source, {}, source);
}

Tensor index_copy(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source) {
  return scatter_slices("index_copy", ScatterOp::Assign, input, dim, index, source);
}

Tensor index_fill(const Tensor& input, std::int64_t dim, const Tensor& index, const Operand& value) {
  const int axis = wrap_axis(dim, input.dim());
  check_index_list("index_fill", input, axis, index, true);
  const Tensor source =
      expand(scalar_tensor(value, input.dtype()), with_size(input.shape(), axis, index.numel()));
  return scattered(ScatterOp::Assign, input, axis, along_axis(index, axis, input.dim()), source);
}

Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source) {
  if (mask.dtype() != DType::Bool) {
    refuse("masked_scatter_ only supports boolean masks, but got mask with dtype {}",
           scalar_name(mask.dtype()));
  }
  check_same_dtype("masked_scatter", input, source);
  const Dims shape = broadcast_shapes(mask.shape(), input.shape());
  const Tensor positions = nonzero_positions(mask.broadcast_to(shape));
  if (positions.buffer().known && positions.numel() > source.numel()) {
    refuse("Number of elements of source < number of ones in mask");
  }
  const Tensor values = narrow(flatten(source), 0, 0, std::min(positions.numel(), source.numel()));
  return reshape_result(scattered(ScatterOp::Assign, flatten(expand(input, shape)), 0,
                                  narrow(positions, 0, 0, values.numel()), values, std::span(&mask, 1)),
                        shape);
}

}  // namespace

Tensor scattered(ScatterOp op, const Tensor& input, int axis, const Tensor& index, const Tensor& source,
                 std::span<const Tensor> index_made_from, const Tensor& saved_for_source) {
  return scattered_into(copy_of(input), op, input, axis, index, source, index_made_from, saved_for_source);
}

Tensor scattered_into(Tensor result, ScatterOp op, const Tensor& input, int axis, const Tensor& index,
                      const Tensor& source, std::span<const Tensor> index_made_from,
                      const Tensor& saved_for_source) {
  scatter_values(op, result, axis, index, source);
  if (Tape tape{input, source}) {
    // A sum passes the input's gradient on without looking at the index.
    const bool reads_index = op == ScatterOp::Assign || tape.needs(1);
    const Saved positions = reads_index ? tape.save(index) : Saved();
    for (const Tensor& tensor : index_made_from) tape.save(tensor);
    tape.save_for(1, saved_for_source);
    tape.record(result, [op, axis, positions, shape = source.shape()](Backward& back) {
      const Places places{axis, back[positions], shape};
      if (back.needs(0)) back.give(0, op == ScatterOp::Add ? back.grad() : places.filled(back.grad(), 0));
      if (back.needs(1)) back.give(1, places.read(back.grad()));
    });
  }
  return result;
}

Tensor index_add(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source,
                 double alpha) {
  return scatter_slices("index_add", ScatterOp::Add, input, dim, index,
                        alpha == 1 ? source : cast(source * alpha, source.dtype()));
}

void declare_scatter(OpList& ops) {
  ops.push_back({{"scatter(input, dim, index, src|value, *, reduce=None)", scatter},
                 kWritable,
                 {"x.scatter(1, i_3x1, y_3x1)", "x.scatter(0, i_1x4, 2)", "c.scatter(1, i_3x1, d)"},
                 "index"});
  ops.push_back({{"scatter_add(input, dim, index, src)", scatter_add},
                 kWritable,
                 {"x.scatter_add(0, i_5x4, y_5x4)"},
                 "index, for src's gradient",
                 Autocast::Widest});
  ops.push_back(
      {{"scatter_reduce(input, dim, index, src, reduce, *, include_self=True)", scatter_reduce},
       kWritable,
       {"x.scatter_reduce(1, i, y, 'sum', include_self=False)", "x.scatter_reduce(1, i, y, 'mean')",
        "x.scatter_reduce(1, i, y, 'mean', include_self=False)", "x.scatter_reduce(1, i, y, 'prod')",
        "x.scatter_reduce(1, i, y, 'amax')", "x.scatter_reduce(1, i, y, 'amin', include_self=False)"},
       "input, index, src, result"});
  ops.push_back({{"index_add(input, dim, index, source, *, alpha=1)", index_add},
                 kWritable,
                 {"x.index_add(0, i_5, y_5x4)", "c.index_add(1, i_2, d_3x2, alpha=2)"},
                 "index and source, for source's gradient"});
  ops.push_back({{"index_copy(input, dim, index, source)", index_copy},
                 kWritable,
                 {"x.index_copy(1, torch.tensor([3, 0]), y_3x2)"},
                 "index; source for its own gradient"});
  ops.push_back({{"index_fill(input, dim, index, value)", index_fill},
                 kWritable,
                 {"x.index_fill(1, i_2, -1)", "x.index_fill(0, i_1, y_0d)"},
                 "index"});
  ops.push_back({{"masked_scatter(input, mask, source)", masked_scatter},
                 kWritable,
                 {"x.masked_scatter(m, y)"},
                 "mask"});
}

}  // namespace culprit::engine::ops
