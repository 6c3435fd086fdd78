// Views that keep every element: new shapes and orders of axes.
#include "engine/ops/views.h"

#include "base/input_error.h"
#include "engine/autograd/in_place.h"
#include "engine/autograd/tape.h"
#include "engine/ops/families.h"
#include "engine/ops/shapes.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"

namespace culprit::engine::ops {
namespace {

Dims infer_shape(Dims shape, std::int64_t count) {
  std::int64_t* unknown = nullptr;
  double known = 1;
  for (std::int64_t& size : shape) {
    if (size < -1) refuse("invalid shape dimension {}", size);
    if (size == -1 && unknown != nullptr) refuse("only one dimension can be inferred");
    if (size == -1) unknown = &size;
    known *= static_cast<double>(std::abs(size));
  }
  if (unknown == nullptr && known == static_cast<double>(count)) return shape;
  if (unknown != nullptr && known == 0 && count == 0) {
    refuse(
        "cannot reshape tensor of 0 elements into shape {} because the unspecified dimension size -1 can be "
        "any "
        "value and is ambiguous",
        shape);
  }
  if (unknown == nullptr || known == 0 || known > 0x1p62 || count % static_cast<std::int64_t>(known) != 0) {
    refuse("shape '{}' is invalid for input of size {}", shape, count);
  }
  *unknown = count / static_cast<std::int64_t>(known);
  return shape;
}

/// The strides that show `input` in another shape, if any do. From the last axis, each new axis takes its
/// elements from a run of old axes that lie evenly in memory.
std::optional<Dims> view_strides(const Tensor& input, const Dims& shape) {
  if (input.numel() <= 1) return kernels::contiguous_strides(shape);
  Dims strides = shape;
  int old_axis = input.dim() - 1;
  std::int64_t left = 1, stride = input.strides().back();
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    for (; left % shape[axis] != 0; --old_axis) {
      if (input.size(old_axis) == 1) continue;
      if (left == 1) stride = input.strides()[old_axis];
      if (input.strides()[old_axis] != stride * left) return std::nullopt;
      left *= input.size(old_axis);
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

/// A view of the same elements in the same order.
Tensor reshaped(const Tensor& input, const Dims& shape, const Dims& strides) {
  return strided_view(input, shape, strides, input.offset(), reshape);
}

Tensor squeeze_axes(const Tensor& input, const std::optional<Dims>& dims) {
  const Dims axes = dims ? wrap_axes(*dims, input.dim()) : all_axes(input.dim());
  Dims shape, strides;
  for (int axis = 0; axis < input.dim(); ++axis) {
    if (input.size(axis) == 1 && has_axis(axes, axis)) continue;
    shape.push_back(input.size(axis));
    strides.push_back(input.strides()[axis]);
  }
  return reshaped(input, shape, strides);
}

Tensor unflatten(const Tensor& input, std::int64_t dim, const Dims& sizes) {
  if (input.dim() == 0) refuse("unflatten: the tensor has no dimensions");
  const int axis = wrap_axis(dim, input.dim());
  const Dims front = joined(sizes_between(input.shape(), 0, axis), infer_shape(sizes, input.size(axis)));
  return view(input, joined(front, sizes_between(input.shape(), axis + 1, input.dim())));
}

Tensor movedim(const Tensor& input, const Dims& source, const Dims& destination) {
  if (source.size() != destination.size()) {
    refuse("movedim: source ({} dims) should contain the same number of dims as destination ({} dims)",
           source, destination);
  }
  const Dims from = wrap_axes(source, input.dim()), to = wrap_axes(destination, input.dim());
  Dims order;
  for (int next = 0; order.size() < input.dim();) {
    const auto* moved = std::ranges::find(to, order.size());
    while (has_axis(from, next)) ++next;
    order.push_back(moved != to.end() ? from[moved - to.begin()] : next++);
  }
  return permute(input, order);
}

Tensor reversed_axes(const Tensor& input) {
  Dims order = all_axes(input.dim());
  std::ranges::reverse(order);
  return permute(input, order);
}

Tensor t(const Tensor& input) {
  if (input.dim() > 2) refuse("t() expects a tensor with <= 2 dimensions, but self is {}D", input.dim());
  return reversed_axes(input);
}

Tensor matrix_transpose(const Tensor& input) {
  if (input.dim() == 1)
    refuse("tensor.mT is only supported on matrices or batches of matrices. Got 1-D tensor.");
  return input.dim() == 0 ? t(input) : transpose(input, -2, -1);
}

std::vector<Tensor> broadcast_tensors(std::vector<Tensor> tensors) {
  Dims shape;
  for (const Tensor& tensor : tensors) shape = broadcast_shapes(shape, tensor.shape());
  for (Tensor& tensor : tensors) {
    if (tensor.shape() != shape) tensor = expand(tensor, shape);
  }
  return tensors;
}

Tensor view_of_sizes(const Tensor& input, const std::vector<Value>& sizes) {
  if (sizes.size() == 1 && sizes[0].get_if<DType>() != nullptr) {
    throw InputError("view(dtype) is not supported", "convert the values with .to(dtype)");
  }
  return view(input, to_dims(make_tuple(sizes)));
}

}  // namespace

Tensor strided_view(const Tensor& input, const Dims& shape, const Dims& strides, std::int64_t offset,
                    std::function<Tensor(const Tensor& grad, const Dims& input_shape)> gradient) {
  Tensor result = make_view(input, shape, strides, offset);
  if (Tape tape{input}) {
    tape.record(result, [gradient = std::move(gradient)](Backward& back) {
      back.give(0, gradient(back.grad(), back.input_shape(0)));
    });
  }
  return result;
}

bool is_viewable(const Tensor& input, const Dims& shape) { return view_strides(input, shape).has_value(); }

Tensor view(const Tensor& input, const Dims& shape) {
  const Dims sizes = infer_shape(shape, input.numel());
  if (const auto strides = view_strides(input, sizes)) return reshaped(input, sizes, *strides);
  OpError error(
      "view size is not compatible with input tensor's size and stride (at least one dimension spans across "
      "two "
      "contiguous subspaces). Use .reshape(...) instead.");
  error.hint = "write .reshape(...) for .view(...), or call .contiguous() first";
  throw error;
}

Tensor reshape(const Tensor& input, const Dims& shape) {
  const Dims sizes = infer_shape(shape, input.numel());
  if (const auto strides = view_strides(input, sizes)) return reshaped(input, sizes, *strides);
  return reshape_result(packed_copy(input), sizes);
}

Tensor reshape_result(const Tensor& result, const Dims& shape) {
  Tensor same = result.alias(shape, kernels::contiguous_strides(shape), result.offset());
  if (Tape tape{result}) {
    tape.record(same, [](Backward& back) { back.give(0, reshape(back.grad(), back.input_shape(0))); });
  }
  return same;
}

Tensor flatten(const Tensor& input, std::int64_t first, std::int64_t last) {
  const int start = wrap_axis(first, input.dim()), end = wrap_axis(last, input.dim());
  if (start > end) refuse("flatten() has invalid args: start_dim cannot come after end_dim");
  if (input.dim() == 0) return reshape(input, {1});
  if (start == end) return input;
  Dims shape = sizes_between(input.shape(), 0, start);
  shape.push_back(sizes_between(input.shape(), start, end + 1).product());
  return reshape(input, joined(shape, sizes_between(input.shape(), end + 1, input.dim())));
}

Tensor squeeze(const Tensor& input, std::int64_t axis) { return squeeze_axes(input, Dims{axis}); }

Tensor unsqueeze(const Tensor& input, std::int64_t axis) {
  const int at = wrap_axis(axis, input.dim() + 1);
  Dims shape = input.shape(), strides = input.strides();
  strides.insert(at, at == input.dim() ? 1 : shape[at] * strides[at]);
  shape.insert(at, 1);
  return reshaped(input, shape, strides);
}

Tensor permute(const Tensor& input, const Dims& axes) {
  if (axes.size() != input.dim()) {
    refuse(
        "permute: number of dimensions in the tensor input does not match the length of the desired ordering "
        "of "
        "dimensions i.e. input.dim() = {} is not equal to len(dims) = {}",
        input.dim(), axes.size());
  }
  const Dims order = wrap_axes(axes, input.dim());
  Dims shape, strides;
  for (const std::int64_t axis : order) {
    shape.push_back(input.shape()[axis]);
    strides.push_back(input.strides()[axis]);
  }
  return strided_view(input, shape, strides, input.offset(), [order](const Tensor& grad, const Dims&) {
    return permute(grad, inverse_order(order));
  });
}

Tensor move_axis(const Tensor& input, std::int64_t from, std::int64_t to) {
  return movedim(input, {from}, {to});
}

Tensor transpose(const Tensor& input, std::int64_t a, std::int64_t b) {
  Dims order = all_axes(input.dim());
  std::swap(order[wrap_axis(a, input.dim())], order[wrap_axis(b, input.dim())]);
  return permute(input, order);
}

Tensor expand(const Tensor& input, const Dims& shape) {
  Dims sizes = shape;
  for (int back = 1; back <= std::min(sizes.size(), input.dim()); ++back) {
    if (sizes[sizes.size() - back] == -1) sizes[sizes.size() - back] = input.size(-back);
  }
  if (std::ranges::count(sizes, -1) > 0)
    refuse("The expanded size of the tensor (-1) isn't allowed in a leading, non-existing dimension");
  check_sizes(sizes);
  check_expands_to(input.shape(), sizes);
  return strided_view(input, sizes, input.broadcast_to(sizes).strides(), input.offset(),
                      [](const Tensor& grad, const Dims&) { return grad; });
}

Tensor copied_into(Tensor copy, const Tensor& input) {
  copy_values(copy, input);
  if (Tape tape{input}) tape.record(copy, [](Backward& back) { back.give(0, back.grad()); });
  return copy;
}

Tensor packed_copy(const Tensor& input) {
  return copied_into(Tensor::empty(input.shape(), input.dtype()), input);
}

Tensor clone(const Tensor& input) { return copied_into(Tensor::empty_like(input), input); }

Tensor contiguous(const Tensor& input) { return input.is_contiguous() ? input : packed_copy(input); }

void declare_views(OpList& ops) {
  using In = const Tensor&;
  ops.push_back(
      {{"view(input, *size)", view_of_sizes},
       kMethod,
       {"x.view(2, -1)", "x_2x3x4[:, 1:].view((2, 2, 2, 2))", "x_0d.view(1, 1)", "x.t().view(2, 2, 3)"}});
  ops.push_back({{"view_as(input, other)", [](In x, In other) { return view(x, other.shape()); }},
                 kMethod,
                 {"x.view_as(i_12)"}});
  ops.push_back(
      {{"reshape(input, *shape)", reshape}, kFunction, {"x.reshape(-1)", "torch.reshape(x.t(), (2, 6))"}});
  ops.push_back({{"reshape_as(input, other)", [](In x, In other) { return reshape(x, other.shape()); }},
                 kMethod,
                 {"x.reshape_as(i_2x6)"}});
  ops.push_back({{"flatten(input, start_dim=0, end_dim=-1)", flatten},
                 kFunction,
                 {"x_2x3x4.flatten(1)", "x.t().flatten()", "x_0d.flatten()"}});
  ops.push_back(
      {{"ravel(input)", [](In x) { return view(contiguous(x), {-1}); }}, kFunction, {"x.t().ravel()"}});
  ops.push_back({{"unflatten(input, dim, sizes)", unflatten}, kFunction, {"x.unflatten(1, (2, -1))"}});
  ops.push_back({{"squeeze(input, dim|axis=None)", squeeze_axes},
                 kFunction,
                 {"x_1x3x1.squeeze()", "x_1x3x1.squeeze(-1)", "x.squeeze(0)"}});
  ops.push_back(
      {{"unsqueeze(input, dim|axis)", unsqueeze}, kFunction, {"x.unsqueeze(1)", "x.t().unsqueeze(-1)"}});
  ops.push_back({{"permute(input, *dims)", permute}, kFunction, {"x_2x3x4.permute(2, 0, 1)"}});
  ops.push_back({.function = {"transpose(input, dim0, dim1)", transpose},
                 .spellings = kFunction,
                 .examples = {"x_2x3x4.transpose(0, -1)"},
                 .aliases = {"swapaxes", "swapdims"}});
  ops.push_back({.function = {"movedim(input, source, destination)", movedim},
                 .spellings = kFunction,
                 .examples = {"x_2x3x4.movedim(0, -1)", "x_2x3x4.movedim((2, 1), (0, 2))"},
                 .aliases = {"moveaxis"}});
  ops.push_back({{"t(input)", t}, kFunction, {"x.t()", "x_3.t()"}});
  ops.push_back({{"T(input)", reversed_axes}, kProperty, {"x.T"}});
  ops.push_back({{"mT(input)", matrix_transpose}, kProperty, {"x_2x3x4.mT"}});
  ops.push_back({{"expand(input, *size)", expand}, kMethod, {"x_3x1.expand(2, -1, 4)"}});
  ops.push_back({{"expand_as(input, other)", [](In x, In other) { return expand(x, other.shape()); }},
                 kMethod,
                 {"x_4.expand_as(i)"}});
  ops.push_back({{"broadcast_to(input, size)", expand}, kFunction, {"torch.broadcast_to(x_4, (2, 4))"}});
  ops.push_back(
      {{"broadcast_tensors(*tensors)", broadcast_tensors}, kTorch, {"torch.broadcast_tensors(x_3x1, y_4)"}});
  ops.push_back({{"atleast_1d(input, ...)", [](In x) { return x.dim() < 1 ? flatten(x) : x; }},
                 kTorch,
                 {"torch.atleast_1d(x_0d)"}});
  ops.push_back({{"atleast_2d(input, ...)", [](In x) { return x.dim() < 2 ? unsqueeze(flatten(x), 0) : x; }},
                 kTorch,
                 {"torch.atleast_2d(x_4)"}});
}

}  // namespace culprit::engine::ops
