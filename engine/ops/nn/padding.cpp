#include "engine/ops/nn/padding.h"

#include "engine/autograd/tape.h"
#include "engine/ops/creation.h"
#include "engine/ops/gather.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/basic.h"

namespace culprit::engine::ops {
namespace {

void check_widths(const Tensor& input, const Dims& widths) {
  if (widths.size() % 2 != 0) refuse("Padding length must be divisible by 2");
  if (widths.size() > 2 * input.dim()) {
    refuse(
        "Padding length should be less than or equal to two times the input dimension but got padding "
        "length {} and input of dimension {}",
        widths.size(), input.dim());
  }
}

/// What is left once the positive `widths`, times `sign`, are cut off.
Tensor crop(Tensor values, const Dims& widths, int sign) {
  for (int pair = 0; pair < widths.size() / 2; ++pair) {
    const std::int64_t before = std::max<std::int64_t>(sign * widths[2 * pair], 0);
    const std::int64_t after = std::max<std::int64_t>(sign * widths[2 * pair + 1], 0);
    if (before + after > 0)
      values = narrow(values, -1 - pair, before, values.size(-1 - pair) - before - after);
  }
  return values;
}

/// With the positive `widths` added.
Dims padded_shape(Dims shape, const Dims& widths) {
  for (int i = 0; i < widths.size(); ++i)
    shape[shape.size() - 1 - i / 2] += std::max<std::int64_t>(widths[i], 0);
  return shape;
}

enum class Border : std::uint8_t { Reflect, Replicate, Circular };

void check_border(const Tensor& input, int axis, std::int64_t before, std::int64_t after, Border border) {
  const std::int64_t size = input.size(axis), widest = std::max(before, after);
  if (border == Border::Reflect && widest >= size) {
    refuse(
        "Padding size should be less than the corresponding input dimension, but got: padding ({}, {}) at "
        "dimension {} of input {}",
        before, after, axis, input.shape());
  }
  if (border == Border::Replicate && size == 0)
    refuse("Cannot replicate dimension {} of input {}", axis, input.shape());
  if (border == Border::Circular && widest > size)
    refuse("Padding value causes wrapping around more than once.");
}

/// One side of one axis of a padded tensor, as aliases: the `margin` holds what `index` picks from the
/// `middle`.
struct Side {
  Tensor margin, middle, index;
  int axis;
};

/// The side that the `number`-th of `widths` adds. It spans the margins of the axes before it in `widths`,
/// but not those of the others, so the sides can be filled in order.
Side side_of(const Tensor& padded, const Dims& widths, int number, Border border) {
  Dims shape = padded.shape();
  std::int64_t offset = padded.offset();
  for (int pair = number / 2; pair < widths.size() / 2; ++pair) {
    shape[shape.size() - 1 - pair] -= widths[2 * pair] + widths[2 * pair + 1];
    offset += widths[2 * pair] * padded.strides()[shape.size() - 1 - pair];
  }
  const int axis = shape.size() - 1 - number / 2;
  const bool after = number % 2 == 1;
  const std::int64_t size = shape[axis], width = widths[number], start = after ? size : -width;
  const auto positions = [&](std::int64_t first, double step) {
    return along_axis(arange(width, DType::Int64, static_cast<double>(first), step), axis, shape.size());
  };
  return {.margin = padded.alias(with_size(shape, axis, width), padded.strides(),
                                 offset + start * padded.strides()[axis]),
          .middle = padded.alias(shape, padded.strides(), offset),
          .index = border == Border::Reflect    ? positions(after ? size - 2 : width, -1)
                   : border == Border::Circular ? positions(after ? 0 : size - width, 1)
                                                : positions(after ? size - 1 : 0, 0),
          .axis = axis};
}

/// No width is negative.
Tensor extended(const Tensor& input, const Dims& widths, Border border) {
  const auto make = input.is_channels_last() ? Tensor::empty_channels_last : Tensor::empty;
  Tensor result = make(padded_shape(input.shape(), widths), input.dtype());
  copy_values(crop(result, widths, 1), input);
  for (int number = 0; number < widths.size(); ++number) {
    if (widths[number] == 0) continue;
    const Side side = side_of(result, widths, number, border);
    gather_into(side.margin, side.middle, side.axis, side.index);
  }
  if (Tape tape{input}) {
    if (border != Border::Circular) tape.save(input);
    tape.record(result, [widths, border](Backward& back) {
      const Tensor grad = copy_of(back.grad());
      for (int number = widths.size() - 1; number >= 0; --number) {
        const Side side = side_of(grad, widths, number, border);
        scatter_values(ScatterOp::Add, side.middle, side.axis, side.index, side.margin);
      }
      back.give(0, crop(grad, widths, 1));
    });
  }
  return result;
}

Border border_named(const std::string& mode) {
  if (mode == "reflect") return Border::Reflect;
  if (mode == "replicate") return Border::Replicate;
  if (mode != "circular") refuse("Unrecognised padding mode {}", mode);
  return Border::Circular;
}

Tensor pad(const Tensor& input, const Dims& widths, const std::string& mode, std::optional<double> value) {
  if (mode == "constant") return pad_constant(input, widths, value.value_or(0));
  check_widths(input, widths);
  const Border border = border_named(mode);
  if (value.value_or(0) != 0) refuse("Padding mode \"{}\" doesn't take in value argument", mode);
  const int axes = widths.size() / 2, leading = input.dim() - axes;
  if (axes < 1 || axes > 3 || leading < 1 || leading > 2) {
    refuse("Padding size {} is not supported for {}D input tensor.", widths.size(), input.dim());
  }
  Dims added = widths;
  for (std::int64_t& width : added) width = std::max<std::int64_t>(width, 0);
  for (int pair = 0; pair < axes; ++pair)
    check_border(input, input.dim() - 1 - pair, added[2 * pair], added[2 * pair + 1], border);
  return contiguous(crop(extended(input, added, border), widths, -1));
}

}  // namespace

Tensor pad_constant(const Tensor& input, const Dims& widths, double value) {
  check_widths(input, widths);
  const Tensor kept = crop(input, widths, -1);
  Tensor result = empty_image_like(padded_shape(kept.shape(), widths), input);
  fill_values(result, value);
  copy_values(crop(result, widths, 1), kept);
  if (Tape tape{kept}) {
    tape.record(result, [widths](Backward& back) { back.give(0, crop(back.grad(), widths, 1)); });
  }
  return result;
}

Dims same_padding(const Dims& kernel, const Dims& dilation) {
  Dims widths;
  for (int axis = kernel.size() - 1; axis >= 0; --axis) {
    const std::int64_t total = dilation[axis] * (kernel[axis] - 1);
    widths.push_back(total / 2);
    widths.push_back(total - total / 2);
  }
  return widths;
}

void declare_padding(OpList& ops) {
  ops.push_back({.function = {"pad(input, pad, mode='constant', value=None)", pad},
                 .spellings = kFunctional,
                 .examples = {"F.pad(x, (1, 2, 0, 1), value=0.5)", "F.pad(x, (1, -1))[:, :3] + x[:, 3:]",
                              "F.pad(x_1x2x3x4, (2, 1, 0, 2), mode='reflect')",
                              "F.pad(x_2x3x4, (2, 3), mode='replicate')",
                              "F.pad(x_1x2x3x4, (1, 2, 3, 0), mode='circular')", "F.pad(k, (1, 1))"},
                 .saves = "input, to reflect or replicate"});
}

}  // namespace culprit::engine::ops
