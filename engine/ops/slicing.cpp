// Views of a part of a tensor.
#include "engine/autograd/in_place.h"
#include "engine/autograd/tape.h"
#include "engine/ops/concat.h"
#include "engine/ops/creation.h"
#include "engine/ops/families.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/errors.h"

namespace culprit::engine::ops {
namespace {

int existing_axis(std::string_view op, const Tensor& input, std::int64_t dim) {
  if (input.dim() == 0) refuse("{}() cannot be applied to a 0-dim tensor.", op);
  return wrap_axis(dim, input.dim());
}

Tensor part_of(const Tensor& input, InputGradient::Locate locate) {
  const Tensor part = locate(input);
  Tensor result = make_view(input, part.shape(), part.strides(), part.offset());
  if (Tape tape{input}) {
    tape.record(result,
                [locate = std::move(locate)](Backward& back) { back.give_part(0, back.grad(), locate); });
  }
  return result;
}

Tensor run_along(const Tensor& whole, int axis, std::int64_t start, std::int64_t count,
                 std::int64_t step = 1) {
  const std::int64_t stride = whole.strides()[axis];
  return whole.alias(with_size(whole.shape(), axis, count), with_size(whole.strides(), axis, stride * step),
                     whole.offset() + start * stride);
}

Tensor one_along(const Tensor& whole, int axis, std::int64_t position) {
  Dims shape = whole.shape(), strides = whole.strides();
  shape.erase(axis);
  strides.erase(axis);
  return whole.alias(shape, strides, whole.offset() + position * whole.strides()[axis]);
}

/// Parts that tile `input`, as the outputs of one node. `join` puts their gradients together.
std::vector<Tensor> tiles_of(const Tensor& input, std::vector<Tensor> parts, int axis,
                             Tensor (*join)(const std::vector<Tensor>&, std::int64_t)) {
  std::vector<Dims> shapes;
  for (Tensor& part : parts) {
    shapes.push_back(part.shape());
    part = make_view(input, part.shape(), part.strides(), part.offset(), TensorImpl::ViewKind::OneOfMany);
  }
  if (Tape tape{input}) {
    tape.record(parts, [shapes = std::move(shapes), axis, join](Backward& back) {
      const Tensor zero = zeros({}, back.input_dtype(0));
      std::vector<Tensor> grads(shapes.size());
      for (int part = 0; part < std::ssize(grads); ++part) {
        grads[part] = back.grad(part) ? back.grad(part) : zero.broadcast_to(shapes[part]);
      }
      back.give(0, join(grads, axis));
    });
  }
  return parts;
}

std::vector<Tensor> split_evenly(const Tensor& input, std::int64_t size, int axis) {
  const std::int64_t length = input.size(axis);
  if (size < 0 || (size == 0 && length > 0)) refuse("split expects split_size be positive, but got {}", size);
  std::vector<std::int64_t> sizes;
  for (std::int64_t start = 0; start < length; start += size) sizes.push_back(std::min(size, length - start));
  return split(input, length == 0 ? std::vector<std::int64_t>{0} : sizes, axis);
}

std::vector<Tensor> split_by(const Tensor& input, const Value& sizes, std::int64_t dim) {
  if (is_one_integer(sizes)) return split_evenly(input, sizes.integer(), existing_axis("split", input, dim));
  return split(input, from_value<std::vector<std::int64_t>>(sizes), dim);
}

std::vector<Tensor> tensor_split(const Tensor& input, const Value& sections, std::int64_t dim) {
  const int axis = existing_axis("tensor_split", input, dim);
  const std::int64_t length = input.size(axis);
  std::vector<std::int64_t> ends;
  if (is_one_integer(sections)) {
    const std::int64_t count = sections.integer();
    if (count <= 0) refuse("number of sections must be larger than 0, got {}", count);
    for (std::int64_t i = 1; i < count; ++i)
      ends.push_back(i * (length / count) + std::min(i, length % count));
  } else {
    ends = from_value<std::vector<std::int64_t>>(sections);
  }
  ends.push_back(length);
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (std::int64_t end : ends) {
    end = std::clamp<std::int64_t>(end < 0 ? end + length : end, 0, length);
    parts.push_back(narrow(input, axis, start, std::max<std::int64_t>(end - start, 0)));
    start = end;
  }
  return parts;
}

}  // namespace

Tensor narrow(const Tensor& input, std::int64_t dim, std::int64_t start, std::int64_t count,
              std::int64_t step) {
  const int axis = existing_axis("narrow", input, dim);
  const std::int64_t length = input.size(axis);
  if (count < 0) refuse("narrow(): length must be non-negative.");
  if (start < -length || start > length) {
    refuse("start out of range (expected to be in range of [{}, {}], but got {})", -length, length, start);
  }
  if (start < 0) start += length;
  if (count > 0 && start + (count - 1) * step >= length) {
    refuse("start ({}) + length ({}) exceeds dimension size ({}).", start, count, length);
  }
  return part_of(input, [=](const Tensor& whole) { return run_along(whole, axis, start, count, step); });
}

Tensor select(const Tensor& input, std::int64_t dim, std::int64_t position) {
  const int axis = existing_axis("select", input, dim);
  const std::int64_t length = input.size(axis);
  if (position < -length || position >= length) {
    refuse("index {} is out of bounds for dimension {} with size {}", position, axis, length);
  }
  if (position < 0) position += length;
  return part_of(input, [=](const Tensor& whole) { return one_along(whole, axis, position); });
}

Tensor diagonal(const Tensor& input, std::int64_t offset, std::int64_t a, std::int64_t b) {
  const int rows = wrap_axis(a, input.dim()), columns = wrap_axis(b, input.dim());
  if (rows == columns) refuse("diagonal dimensions cannot be identical {}, {}", a, b);
  const std::int64_t row = std::max<std::int64_t>(-offset, 0), column = std::max<std::int64_t>(offset, 0);
  const std::int64_t count =
      std::max<std::int64_t>(std::min(input.size(rows) - row, input.size(columns) - column), 0);
  return part_of(input, [=](const Tensor& whole) {
    const std::int64_t down = whole.strides()[rows], across = whole.strides()[columns];
    const Tensor rest = one_along(one_along(whole, std::max(rows, columns), 0), std::min(rows, columns), 0);
    return whole.alias(joined(rest.shape(), {count}), joined(rest.strides(), {down + across}),
                       whole.offset() + (count > 0 ? row * down + column * across : 0));
  });
}

Tensor unfold(const Tensor& input, std::int64_t dim, std::int64_t size, std::int64_t step) {
  const int axis = existing_axis("unfold", input, dim);
  if (size < 0 || size > input.size(axis)) {
    refuse("maximum size for tensor at dimension {} is {} but size is {}", axis, input.size(axis), size);
  }
  if (step <= 0) refuse("step is {} but must be > 0", step);
  const std::int64_t windows = (input.size(axis) - size) / step + 1;
  const Tensor firsts = run_along(input, axis, 0, windows, step);
  return strided_view(
      input, joined(firsts.shape(), {size}), joined(firsts.strides(), {input.strides()[axis]}),
      input.offset(), [=](const Tensor& grad, const Dims& shape) {
        // Windows may overlap, but their elements at one place do not.
        Tensor total = zeros(shape, grad.dtype());
        for (std::int64_t place = 0; place < size; ++place) {
          add_values(run_along(total, axis, place, windows, step), one_along(grad, grad.dim() - 1, place));
        }
        return total;
      });
}

std::vector<Tensor> split(const Tensor& input, const std::vector<std::int64_t>& sizes, std::int64_t dim) {
  const int axis = existing_axis("split", input, dim);
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0) refuse("split_with_sizes expects split_sizes have only non-negative entries");
    parts.push_back(run_along(input, axis, start, size));
    start += size;
  }
  if (start != input.size(axis)) {
    refuse(
        "split_with_sizes expects split_sizes to sum exactly to {} (input tensor's size at dimension {}), "
        "but got "
        "split_sizes=[{}]",
        input.size(axis), axis, fmt::join(sizes, ", "));
  }
  return tiles_of(input, std::move(parts), axis, cat);
}

std::vector<Tensor> chunk(const Tensor& input, std::int64_t chunks, std::int64_t dim) {
  const int axis = existing_axis("chunk", input, dim);
  if (chunks <= 0) refuse("chunk expects `chunks` to be greater than 0, got: {}", chunks);
  if (input.size(axis) == 0) return split(input, std::vector<std::int64_t>(chunks), axis);
  return split_evenly(input, (input.size(axis) + chunks - 1) / chunks, axis);
}

std::vector<Tensor> unbind(const Tensor& input, std::int64_t dim) {
  const int axis = existing_axis("unbind", input, dim);
  std::vector<Tensor> parts(input.size(axis));
  for (std::int64_t at = 0; at < input.size(axis); ++at) parts[at] = one_along(input, axis, at);
  return tiles_of(input, std::move(parts), axis, stack);
}

void declare_slicing(OpList& ops) {
  ops.push_back({{"narrow(input, dim, start, length)",
                  [](const Tensor& x, std::int64_t dim, std::int64_t start, std::int64_t length) {
                    return narrow(x, dim, start, length);
                  }},
                 kFunction,
                 {"x.narrow(1, -3, 2)"}});
  ops.push_back({{"select(input, dim, index)", select}, kFunction, {"x.select(1, -1)"}});
  ops.push_back({{"diagonal(input, offset=0, dim1=0, dim2=1)", diagonal},
                 kFunction,
                 {"x.diagonal()", "x_2x3x4.diagonal(-1, 2, 1)"}});
  ops.push_back({{"unfold(input, dimension, size, step)", unfold}, kMethod, {"x_2x7.unfold(1, 3, 2)"}});
  ops.push_back({{"split(input, split_size|split_size_or_sections, dim=0)", split_by},
                 kFunction,
                 {"x.split(2)", "torch.split(x, [1, 3], dim=1)[1]"}});
  ops.push_back({{"chunk(input, chunks, dim=0)", chunk}, kFunction, {"x.chunk(3, -1)"}});
  ops.push_back({{"tensor_split(input, indices_or_sections, dim=0)", tensor_split},
                 kFunction,
                 {"x.tensor_split(3, 1)", "x.tensor_split([1, -1])"}});
  ops.push_back({{"unbind(input, dim=0)", unbind}, kFunction, {"x.unbind(1)", "x.unbind()[1]"}});
}

}  // namespace culprit::engine::ops
