#include "engine/ops/gather.h"

#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/families.h"
#include "engine/ops/map.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

void check_positions(std::string_view op, const Tensor& index, std::int64_t length, bool from_end) {
  if (index.numel() > 0 && index.dtype() != DType::Int64 && index.dtype() != DType::Int32) {
    OpError error(fmt::format("{}(): Expected dtype int32/int64 for index, but got {}", op, index.dtype()));
    error.hint = "convert the index with .long()";
    throw error;
  }
  const auto size = static_cast<double>(length);
  check_range(index, {Range::Kind::Index, from_end ? -size : 0, size - 1});
}

Tensor take(const Tensor& input, const Tensor& index) {
  check_positions("take", index, input.numel(), true);
  const Tensor positions = flatten(index);
  return reshape_result(gathered(flatten(input), 0, positions, positions.shape(), {input, index}),
                        index.shape());
}

Tensor take_along_dim(const Tensor& input, const Tensor& index, std::optional<std::int64_t> dim) {
  if (!dim) return gather(flatten(input), 0, flatten(index));
  if (input.dim() != index.dim() || input.dim() == 0) {
    refuse(
        "torch.take_along_dim(): input and indices should have the same number of dimensions, but got {} and "
        "{}",
        input.dim(), index.dim());
  }
  const int axis = wrap_axis(*dim, input.dim());
  const Dims shape = broadcast_shapes(with_size(input.shape(), axis, 1), index.shape());
  check_positions("take_along_dim", index, input.size(axis), true);
  return gathered(expand(input, with_size(shape, axis, -1)), axis, clone(index), shape, {input});
}

Tensor masked_select(const Tensor& input, const Tensor& mask) {
  if (mask.dtype() != DType::Bool) refuse("masked_select: expected BoolTensor for mask");
  const Dims shape = broadcast_shapes(mask.shape(), input.shape());
  const Tensor positions = nonzero_positions(mask.broadcast_to(shape));
  return gathered(flatten(expand(input, shape)), 0, positions, positions.shape(), {input, mask});
}

Value nonzero(const Tensor& input, bool as_tuple) {
  const Tensor source = as_tuple ? with_an_axis(input) : input;
  const Tensor positions = nonzero_positions(source);
  // As on a GPU, each column of the result is contiguous.
  const Tensor columns = Tensor::empty({source.dim(), positions.numel()}, DType::Int64);
  const auto column = [&](int axis) {
    return columns.alias(positions.shape(), {1}, axis * positions.numel());
  };
  // The first column holds what is left of each position, as the other axes are divided out of it.
  Tensor rest = positions;
  for (int axis = source.dim() - 1; axis > 0; --axis) {
    map_into(column(axis), MapOp::Fmod, {rest, source.size(axis)});
    map_into(column(0), MapOp::TruncDiv, {std::exchange(rest, column(0)), source.size(axis)});
  }
  if (source.dim() == 1) copy_values(column(0), positions);
  return as_tuple ? Value(unbind(columns, 0)) : transpose(columns, 0, 1).detach();
}

}  // namespace

void check_gather_index(std::string_view op, const Tensor& input, int axis, const Tensor& index) {
  if (index.numel() == 0) return;
  const Dims shape = with_an_axis(input).shape(), wanted = with_an_axis(index).shape();
  if (shape.size() != wanted.size())
    refuse("Index tensor must have the same number of dimensions as input tensor");
  for (int other = 0; other < shape.size(); ++other) {
    if (other == axis || wanted[other] <= shape[other]) continue;
    refuse(
        "Size does not match at dimension {} expected index {} to be no larger than self {} apart from "
        "dimension {}",
        other, wanted, shape, axis);
  }
  check_positions(op, index, shape[axis], false);
}

void check_index_list(std::string_view op, const Tensor& input, int axis, const Tensor& index,
                      bool from_end) {
  if (index.dim() > 1) refuse("{}(): Index is supposed to be a vector", op);
  check_positions(op, index, with_an_axis(input).size(axis), from_end);
}

Tensor along_axis(const Tensor& positions, int axis, int rank) {
  if (rank == 0) return positions.alias({}, {}, positions.offset());
  const Tensor list = with_an_axis(positions);
  return list.alias(with_size(Dims::filled(rank, 1), axis, list.size(0)),
                    Dims::filled(rank, list.strides()[0]), list.offset());
}

void gather_into(const Tensor& out, const Tensor& input, int axis, const Tensor& index) {
  const Tensor to = with_an_axis(out), from = with_an_axis(input), at = with_an_axis(index);
  launch(kernels::Gather{.out = write(to), .in = read(from), .index = read(at), .axis = axis});
}

Tensor gather_values(const Tensor& input, int axis, const Tensor& index, const Dims& shape) {
  Tensor out = Tensor::empty(shape, input.dtype());
  if (out.numel() > 0) gather_into(out, input, axis, index);
  return out;
}

void scatter_values(ScatterOp op, const Tensor& out, int axis, const Tensor& index, const Tensor& source) {
  if (source.numel() == 0) return;
  const Tensor to = with_an_axis(out), from = with_an_axis(source), at = with_an_axis(index);
  launch(
      kernels::Scatter{.op = op, .out = update(to), .source = read(from), .index = read(at), .axis = axis});
}

Tensor scatter_gradient(const Tensor& grad, int axis, const Tensor& index, const Dims& shape) {
  Tensor total = zeros(shape, grad.dtype());
  scatter_values(ScatterOp::Add, total, axis, index, grad);
  return total;
}

Tensor nonzero_positions(const Tensor& input) {
  const Tensor count = Fold(input.shape(), {}, false).reduce(ReduceOp::CountNonzero, input, DType::Int64);
  // A shapes-only run that cannot count takes every element, which trips the fewest checks downstream.
  const auto counted = static_cast<std::int64_t>(count.item());
  Tensor positions = Tensor::empty({count.buffer().known ? counted : input.numel()}, DType::Int64);
  launch(kernels::Nonzero{.out = write(positions), .in = read(input)});
  return positions;
}

Tensor gathered(const Tensor& input, int axis, const Tensor& index, const Dims& shape,
                const std::vector<Tensor>& also_saved) {
  Tensor result = gather_values(input, axis, index, shape);
  if (Tape tape{input}) {
    for (const Tensor& tensor : also_saved) tape.save(tensor);
    tape.record(result, [axis, positions = tape.save(index)](Backward& back) {
      back.give(0, scatter_gradient(back.grad(), axis, back[positions], back.input_shape(0)));
    });
  }
  return result;
}

Tensor gather(const Tensor& input, std::int64_t dim, const Tensor& index) {
  const int axis = wrap_axis(dim, input.dim());
  check_gather_index("gather", input, axis, index);
  return gathered(input, axis, index, index.shape(), {input});
}

Tensor index_select(const Tensor& input, std::int64_t dim, const Tensor& index) {
  const int axis = wrap_axis(dim, input.dim());
  check_index_list("index_select", input, axis, index);
  if (input.dim() == 0 && index.numel() != 1) refuse("index_select(): Index to scalar can have only 1 value");
  return gathered(input, axis, along_axis(index, axis, input.dim()),
                  with_size(input.shape(), axis, index.numel()));
}

Tensor one_hot(const Tensor& input, std::int64_t classes) {
  if (input.dtype() != DType::Int64) refuse("one_hot is only applicable to index tensor of type LongTensor.");
  if (classes == -1 && input.numel() == 0) refuse("Can not infer total number of classes from empty tensor.");
  if (classes == -1) classes = std::max<std::int64_t>(static_cast<std::int64_t>(amax(input).item()) + 1, 0);
  const Dims shape = joined(input.shape(), {classes});
  check_sizes(shape);
  check_range(input, {Range::Kind::Class, 0, static_cast<double>(classes - 1)});
  const Tensor index = unsqueeze(input, -1);
  return scatter_gradient(Tensor::full({}, 1, DType::Int64).broadcast_to(index.shape()), input.dim(), index,
                          shape);
}

void declare_gather(OpList& ops) {
  ops.push_back({{"gather(input, dim, index)", gather},
                 kFunction,
                 {"x.gather(1, i_3x1)", "torch.gather(x, 0, i_5x2)", "x_3.gather(0, i_0d)"},
                 "input, index"});
  ops.push_back({{"index_select(input, dim, index)", index_select},
                 kFunction,
                 {"x.index_select(0, i_5)", "x.t().index_select(-1, i_0d)"},
                 "index"});
  ops.push_back({{"take(input, index)", take}, kFunction, {"x.t().take(k_2x2)"}, "input, index"});
  ops.push_back({{"take_along_dim(input, indices, dim=None)", take_along_dim},
                 kFunction,
                 {"x.take_along_dim(i_1x2, 1)"},
                 "input"});
  ops.push_back(
      {{"masked_select(input, mask)", masked_select}, kFunction, {"x.masked_select(m_4)"}, "input, mask"});
  ops.push_back({{"nonzero(input, *, as_tuple=False)", nonzero},
                 kFunction,
                 {"i.nonzero()", "m.nonzero(as_tuple=True)"}});
  ops.push_back(
      {{"argwhere(input)", [](const Tensor& x) { return nonzero(x, false); }}, kFunction, {"m.argwhere()"}});
  ops.push_back(
      {{"one_hot(tensor, num_classes=-1)", one_hot}, kFunctional, {"F.one_hot(i, 4)", "F.one_hot(i_5)"}});
}

}  // namespace culprit::engine::ops
