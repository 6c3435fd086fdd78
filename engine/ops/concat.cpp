#include "engine/ops/concat.h"

#include "engine/autograd/tape.h"
#include "engine/ops/creation.h"
#include "engine/ops/families.h"
#include "engine/ops/gather.h"
#include "engine/ops/map.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/sort.h"
#include "engine/ops/views.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"
#include "engine/values/containers.h"

namespace culprit::engine::ops {
namespace {

using Tensors = const std::vector<Tensor>&;

/// `cat` lets a tensor of shape [0] go with any other, so that a loop can start from `torch.tensor([])`.
bool is_placeholder(const Dims& shape) { return shape.size() == 1 && shape[0] == 0; }

Dims joined_shape(Tensors tensors, const Dims& first, int axis) {
  Dims shape = with_size(first, axis, 0);
  for (std::size_t number = 0; number < tensors.size(); ++number) {
    const Dims& part = tensors[number].shape();
    if (part.empty()) refuse("zero-dimensional tensor (at position {}) cannot be concatenated", number);
    if (is_placeholder(part)) continue;
    if (part.size() != first.size()) {
      refuse("Tensors must have same number of dimensions: got {} and {}", first.size(), part.size());
    }
    for (int other = 0; other < first.size(); ++other) {
      if (other == axis || part[other] == first[other]) continue;
      refuse(
          "Sizes of tensors must match except in dimension {}. Expected size {} but got size {} for tensor "
          "number "
          "{} in the list.",
          axis, first[other], part[other], number);
    }
    shape[axis] += part[axis];
  }
  return shape;
}

DType common_dtype(Tensors tensors) {
  DType dtype = DType::Bool;
  for (const Tensor& tensor : tensors) dtype = promote_types(dtype, tensor.dtype());
  return dtype;
}

/// Copies each tensor into its part of `result`, and gives each the same part of the gradient.
/// `part(whole, start, shape)` is where a tensor of that shape goes, `start` places along the axis.
template <class Part, class Length>
Tensor join(Tensor result, Tensors tensors, Part part, Length length) {
  std::int64_t start = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.numel() > 0) copy_values(part(result, start, tensor.shape()), tensor);
    start += length(tensor.shape());
  }
  if (Tape tape{std::span(tensors)}) {
    tape.record(result, [part, length, count = std::ssize(tensors)](Backward& back) {
      for (std::int64_t input = 0, at = 0; input < count; at += length(back.input_shape(input++))) {
        const Dims& shape = back.input_shape(input);
        if (!back.needs(input)) continue;
        back.give(input,
                  shape.product() > 0 ? part(back.grad(), at, shape) : zeros(shape, back.grad().dtype()));
      }
    });
  }
  return result;
}

/// `copies` of the input along an axis: whole copies one after another, or `each` element next to itself.
Tensor duplicate(const Tensor& input, std::int64_t copies, int axis, bool each) {
  const Tensor single = unsqueeze(input, each ? axis + 1 : axis);
  const Tensor all = expand(single, with_size(single.shape(), each ? axis + 1 : axis, copies));
  return reshape_result(packed_copy(all), with_size(input.shape(), axis, input.size(axis) * copies));
}

Tensor tile(const Tensor& input, Dims repeats) {
  while (repeats.size() < input.dim()) repeats.insert(0, 1);
  return repeat(input, repeats);
}

Tensor repeat_interleave(const Tensor& input, const Value& repeats, std::optional<std::int64_t> dim) {
  if (repeats.is_none()) return repeat_interleave(arange(input.numel()), input, {});
  const Tensor source = dim && input.dim() > 0 ? input : flatten(input);
  const int axis = wrap_axis(dim.value_or(0), source.dim());
  if (!repeats.is_tensor() || repeats.tensor().numel() == 1)
    return repeat_each(source, repeats.integer(), axis);
  const Tensor& counts = repeats.tensor();
  if (counts.is_floating() || counts.shape() != Dims{source.size(axis)}) {
    refuse("repeats must be integers, and have the same size as input along dim, but got {} and {}",
           counts.shape(), source.size(axis));
  }
  if (counts.numel() > 0 && amin(counts).item() < 0) refuse("repeats can not be negative");
  // The source's index grows by one wherever a run of copies ends.
  const auto total = static_cast<std::int64_t>(sum(counts).item());
  const Tensor ends = zeros({total + 1}, DType::Int64);
  scatter_values(ScatterOp::Add, ends, 0, cumsum(counts, 0), Tensor::full(counts.shape(), 1, DType::Int64));
  return index_select(source, axis, cumsum(narrow(ends, 0, 0, total), 0));
}

Tensor roll(const Tensor& input, const Dims& shifts, const std::optional<Dims>& dims) {
  if (!dims) return reshape_result(roll(flatten(input), shifts, Dims{0}), input.shape());
  if (shifts.empty() || shifts.size() != dims->size()) {
    refuse("shifts and dimensions must align. shifts: {}, dims:{}", shifts.size(), dims->size());
  }
  Tensor result = input;
  for (int i = 0; i < shifts.size(); ++i) {
    const int axis = wrap_axis((*dims)[i], input.dim());
    const std::int64_t length = with_an_axis(input).size(axis);
    const std::int64_t tail = length == 0 ? 0 : (shifts[i] % length + length) % length;
    const std::vector<Tensor> parts = split(result, {length - tail, tail}, axis);
    result = cat({parts[1], parts[0]}, axis);
  }
  return result;
}

Tensor rot90(const Tensor& input, std::int64_t turns, const Dims& dims) {
  if (dims.size() != 2) refuse("expected total rotation dims == 2, but got dims = {}", dims.size());
  const Dims axes = wrap_axes(dims, input.dim());
  const std::int64_t quarter = (turns % 4 + 4) % 4;
  if (quarter % 2 == 0) return quarter == 0 ? packed_copy(input) : flip(input, axes);
  return transpose(flip(input, {axes[quarter == 1 ? 1 : 0]}), axes[0], axes[1]);
}

Tensor triangle(const Tensor& input, std::int64_t diagonal, bool lower) {
  if (input.dim() < 2) refuse("tril and triu: input tensor must have at least 2 dimensions");
  // Floats compare fastest, and count exactly up to 2^24.
  const bool fits_floats = input.is_floating() || input.dtype() <= DType::UInt8;
  const bool by_floats = fits_floats && std::max(input.size(-2), input.size(-1)) < 1 << 24;
  const DType counter = by_floats ? DType::Float32 : DType::Int64;
  // In each row, the nearest column that is cleared.
  const Tensor edges =
      along_axis(arange(input.size(-2), counter, static_cast<double>(diagonal) + (lower ? 1 : -1)), 0, 2);
  const Tensor columns = arange(input.size(-1), counter);
  Tensor result = Tensor::empty(input.shape(), input.dtype());
  map_into(result, MapOp::Threshold,
           {contiguous(input.detach()), lower ? edges : columns, lower ? columns : edges}, {.alpha = 0});
  if (Tape tape{input}) {
    tape.record(result, [=](Backward& back) { back.give(0, triangle(back.grad(), diagonal, lower)); });
  }
  return result;
}

Tensor diag_embed(const Tensor& input, std::int64_t offset, std::int64_t a, std::int64_t b) {
  if (input.dim() == 0) refuse("diag_embed: input must have at least one dimension");
  Dims axes = wrap_axes({a, b}, input.dim() + 1), shape = sizes_between(input.shape(), 0, input.dim() - 1);
  std::ranges::sort(axes);
  for (const std::int64_t axis : axes) shape.insert(axis, input.size(-1) + std::abs(offset));
  Tensor result = zeros(shape, input.dtype());
  copy_values(diagonal(result, offset, a, b), input);
  if (Tape tape{input}) {
    tape.record(result, [=](Backward& back) { back.give(0, diagonal(back.grad(), offset, a, b)); });
  }
  return result;
}

Tensor diag(const Tensor& input, std::int64_t offset) {
  if (input.dim() != 1 && input.dim() != 2) refuse("diag(): Supports 1D or 2D tensors. Got {}D", input.dim());
  return input.dim() == 1 ? diag_embed(input, offset, 0, 1) : packed_copy(diagonal(input, offset));
}

std::vector<Tensor> meshgrid(const std::vector<Value>& given, const std::optional<std::string>& indexing) {
  auto grids = tensors_among(given);
  if (indexing && indexing != "ij" && indexing != "xy") {
    refuse(R"(torch.meshgrid: indexing must be one of "xy" or "ij", but received: {})", *indexing);
  }
  Dims axes = all_axes(static_cast<int>(grids.size())), shape = axes;
  if (indexing == "xy" && axes.size() > 1) std::swap(axes[0], axes[1]);
  for (int i = 0; i < axes.size(); ++i) {
    if (grids[i].dim() > 1) refuse("torch.meshgrid: Expected 0D or 1D tensor in the tensor list");
    if (grids[i].dtype() != grids[0].dtype()) refuse("meshgrid expects all tensors to have the same dtype");
    shape[axes[i]] = grids[i].numel();
  }
  for (int i = 0; i < axes.size(); ++i) {
    grids[i] = expand(view(grids[i], with_size(Dims::filled(axes.size(), 1), axes[i], -1)), shape);
  }
  return grids;
}

Tensor hstack(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) tensor = tensor.dim() == 0 ? flatten(tensor) : tensor;
  return cat(tensors, !tensors.empty() && tensors[0].dim() == 1 ? 0 : 1);
}

/// vstack and column_stack: a vector counts as a matrix with size 1 on this axis.
template <int Axis>
Tensor stack_matrices(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) tensor = tensor.dim() < 2 ? unsqueeze(flatten(tensor), Axis) : tensor;
  return cat(tensors, Axis);
}

}  // namespace

std::vector<Tensor> tensors_among(const std::vector<Value>& arguments) {
  return from_value<std::vector<Tensor>>(
      arguments.size() == 1 && !arguments[0].is_tensor() ? arguments[0] : make_tuple(arguments));
}

Tensor cat(Tensors tensors, std::int64_t dim) {
  if (tensors.empty()) refuse("torch.cat(): expected a non-empty list of Tensors");
  const auto real = std::ranges::find_if_not(tensors, is_placeholder, &Tensor::shape);
  const Tensor& first = real == tensors.end() ? tensors[0] : *real;
  const int axis = real == tensors.end() ? 0 : wrap_axis(dim, first.dim());
  const Dims shape = joined_shape(tensors, first.shape(), axis);
  const bool hidden = shape.size() > 2 && first.is_contiguous() && first->storage->channels_last.has_value();
  return join((hidden ? Tensor::empty_channels_last : Tensor::empty)(shape, common_dtype(tensors)), tensors,
              [axis](const Tensor& whole, std::int64_t start, const Dims& part) {
                return whole.alias(part, whole.strides(), whole.offset() + start * whole.strides()[axis]);
              },
              [axis](const Dims& part) { return is_placeholder(part) ? 0 : part[axis]; });
}

Tensor stack(Tensors tensors, std::int64_t dim) {
  if (tensors.empty()) refuse("stack expects a non-empty TensorList");
  Dims shape = tensors[0].shape();
  for (std::size_t number = 1; number < tensors.size(); ++number) {
    if (tensors[number].shape() == shape) continue;
    refuse("stack expects each tensor to be equal size, but got {} at entry 0 and {} at entry {}", shape,
           tensors[number].shape(), number);
  }
  const int axis = wrap_axis(dim, shape.size() + 1);
  shape.insert(axis, std::ssize(tensors));
  return join(
      Tensor::empty(shape, common_dtype(tensors)), tensors,
      [axis](const Tensor& whole, std::int64_t start, const Dims& part) {
        Dims strides = whole.strides();
        strides.erase(axis);
        return whole.alias(part, strides, whole.offset() + start * whole.strides()[axis]);
      },
      [](const Dims&) { return 1; });
}

Tensor flip(const Tensor& input, const Dims& axes) {
  const Dims flipped = wrap_axes(axes, input.dim());
  if (flipped.empty() || input.dim() == 0) return clone(input);
  Tensor result = Tensor::empty_like(input);
  launch(kernels::Copy{.out = write(result), .in = read_flipped(input, flipped)});
  if (Tape tape{input}) {
    tape.record(result, [flipped](Backward& back) { back.give(0, flip(back.grad(), flipped)); });
  }
  return result;
}

Tensor repeat(const Tensor& input, const Dims& repeats) {
  if (repeats.size() < input.dim()) {
    refuse("Number of dimensions of repeat dims can not be smaller than number of dimensions of tensor");
  }
  check_sizes(repeats);
  const Tensor padded = view(input, joined(Dims::filled(repeats.size() - input.dim(), 1), input.shape()));
  Tensor result = padded;
  for (int axis = repeats.size() - 1; axis >= 0; --axis) {
    if (repeats[axis] != 1) result = duplicate(result, repeats[axis], axis, false);
  }
  return result.is(padded) ? packed_copy(padded) : result;
}

Tensor repeat_each(const Tensor& input, std::int64_t repeats, std::int64_t axis) {
  if (repeats < 0) refuse("Repeats must be non-negative");
  return duplicate(input, repeats, wrap_axis(axis, input.dim()), true);
}

Tensor tril(const Tensor& input, std::int64_t diagonal) { return triangle(input, diagonal, true); }
Tensor triu(const Tensor& input, std::int64_t diagonal) { return triangle(input, diagonal, false); }

void declare_concat(OpList& ops) {
  ops.push_back({.function = {"cat(tensors, dim|axis=0)", cat},
                 .spellings = kTorch,
                 .examples = {"torch.cat([x, y_2x4])", "torch.cat((x.t(), y_4x1, k_4x2), -1)",
                              "torch.cat([torch.tensor([]), x], 1)"},
                 .aliases = {"concat", "concatenate"}});
  ops.push_back({{"stack(tensors, dim|axis=0)", stack},
                 kTorch,
                 {"torch.stack([x, y], -1)", "torch.stack([x_0d, y_0d, x_0d])"}});
  ops.push_back({{"hstack(tensors)", hstack}, kTorch, {"torch.hstack([x, y])", "torch.hstack([x_2, y_0d])"}});
  ops.push_back({{"vstack(tensors)", stack_matrices<0>}, kTorch, {"torch.vstack([x, y_4])"}});
  ops.push_back({{"column_stack(tensors)", stack_matrices<1>}, kTorch, {"torch.column_stack([x, y_3])"}});
  ops.push_back(
      {{"flip(input, *dims)", flip}, kFunction, {"x.t().flip(0)", "torch.flip(x_2x3x4, dims=[0, -1])"}});
  ops.push_back({{"fliplr(input)", [](const Tensor& x) { return flip(x, {1}); }}, kFunction, {"x.fliplr()"}});
  ops.push_back({{"flipud(input)", [](const Tensor& x) { return flip(x, {0}); }}, kFunction, {"x.flipud()"}});
  ops.push_back(
      {{"rot90(input, k=1, dims=(0, 1))", rot90}, kFunction, {"x.rot90()", "x_2x3x4.rot90(-1, [1, 2])"}});
  ops.push_back(
      {{"roll(input, shifts, dims=None)", roll}, kFunction, {"x.roll(5)", "x.roll((1, -1), (0, 1))"}});
  ops.push_back({{"repeat(input, *repeats)", repeat}, kMethod, {"x.repeat(2, 1, 3)", "x.t().repeat(1, 1)"}});
  ops.push_back({{"tile(input, *dims)", tile}, kFunction, {"x.tile((2,))"}});
  ops.push_back({{"repeat_interleave(input, repeats=None, dim=None)", repeat_interleave},
                 kFunction,
                 {"x.repeat_interleave(2, 0)", "x.repeat_interleave(2)",
                  "x.repeat_interleave(i_4 + 1, dim=1)", "torch.repeat_interleave(i_4)"}});
  ops.push_back({{"tril(input, diagonal=0)", tril}, kWritable, {"x.tril()", "m_2x3x4.tril(-1)"}});
  ops.push_back({{"triu(input, diagonal=0)", triu}, kWritable, {"x.t().triu(1)"}});
  ops.push_back({{"diag(input, diagonal=0)", diag}, kFunction, {"x_3.diag(-1)", "x.diag(1)"}});
  ops.push_back(
      {{"diag_embed(input, offset=0, dim1=-2, dim2=-1)", diag_embed}, kFunction, {"x.diag_embed(1)"}});
  ops.push_back({{"meshgrid(*tensors, indexing=None)", meshgrid},
                 kTorch,
                 {"torch.meshgrid(x_2, y_3, indexing='ij')", "torch.meshgrid([x_2, y_3], indexing='xy')"}});
}

}  // namespace culprit::engine::ops
