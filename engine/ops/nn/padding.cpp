#include "engine/ops/nn/padding.h"

#include "engine/autograd/tape.h"
#include "engine/ops/concat.h"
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

enum class Border : std::uint8_t { Reflect, Replicate, Circular };

Tensor extend_axis(const Tensor& input, int axis, std::int64_t before, std::int64_t after, Border border) {
  const std::int64_t size = input.size(axis);
  switch (border) {
    case Border::Reflect:
      if (std::max(before, after) >= size) {
        refuse(
            "Padding size should be less than the corresponding input dimension, but got: padding ({}, {}) "
            "at "
            "dimension {} of input {}",
            before, after, axis, input.shape());
      }
      return cat({flip(narrow(input, axis, 1, before), {axis}), input,
                  flip(narrow(input, axis, size - 1 - after, after), {axis})},
                 axis);
    case Border::Replicate:
      return cat({expand(narrow(input, axis, 0, 1), with_size(input.shape(), axis, before)), input,
                  expand(narrow(input, axis, size - 1, 1), with_size(input.shape(), axis, after))},
                 axis);
    case Border::Circular: break;
  }
  if (std::max(before, after) > size) refuse("Padding value causes wrapping around more than once.");
  return cat({narrow(input, axis, size - before, before), input, narrow(input, axis, 0, after)}, axis);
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
  Tensor result = input;
  for (int pair = 0; pair < axes; ++pair) {
    result = extend_axis(result, input.dim() - 1 - pair, std::max<std::int64_t>(widths[2 * pair], 0),
                         std::max<std::int64_t>(widths[2 * pair + 1], 0), border);
  }
  result = contiguous(crop(result, widths, -1));
  return border == Border::Circular ? result : also_saving(result, {input});
}

}  // namespace

Tensor pad_constant(const Tensor& input, const Dims& widths, double value) {
  check_widths(input, widths);
  const Tensor kept = crop(input, widths, -1);
  Dims shape = kept.shape();
  for (int i = 0; i < widths.size(); ++i)
    shape[input.dim() - 1 - i / 2] += std::max<std::int64_t>(widths[i], 0);

  Tensor result = empty_image_like(shape, input);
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
