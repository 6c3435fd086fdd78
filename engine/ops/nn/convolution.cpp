#include <fmt/ranges.h>

#include "engine/autograd/tape.h"
#include "engine/ops/dtypes.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/padding.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

using kernels::ConvGeometry;

struct Convolution {
  ConvGeometry geometry;
  bool transposed = false;
  Dims output_padding;

  std::int64_t out_channels(const Tensor& weight) const {
    return transposed ? weight.size(1) * geometry.groups : weight.size(0);
  }
};

void check_settings(const Tensor& weight, const ConvGeometry& geometry) {
  const auto below = [](const Dims& values, int least) { return std::ranges::min(values) < least; };
  if (below(geometry.stride, 1)) refuse("non-positive stride is not supported");
  if (below(geometry.padding, 0)) refuse("negative padding is not supported");
  if (below(geometry.dilation, 1)) refuse("dilation should be greater than zero");
  if (geometry.groups < 1) refuse("non-positive groups is not supported");
  if (weight.numel() == 0 || weight.size(0) % geometry.groups != 0) {
    refuse(
        "Given groups={0}, expected weight to be non-empty and divisible by {0} at dimension 0, but got "
        "weight of size {1} instead",
        geometry.groups, weight.shape());
  }
}

void check_operands(const Tensor& input, const Tensor& weight, const Tensor& bias, const Convolution& conv) {
  check_settings(weight, conv.geometry);
  const std::int64_t channels = conv.transposed ? weight.size(0) : weight.size(1) * conv.geometry.groups;
  if (input.size(1) != channels) {
    refuse_misfit(
        "in_channels", input.size(1),
        fmt::format("Given {}={}, weight of size {}, expected input{} to have {} channels, but got {} "
                    "channels instead",
                    conv.transposed ? "transposed" : "groups", conv.transposed ? 1 : conv.geometry.groups,
                    weight.shape(), input.shape(), channels, input.size(1)));
  }
  if (bias && bias.shape() != Dims{conv.out_channels(weight)}) {
    refuse(
        "Given weight of size {}, expected bias to be 1-dimensional with {} elements, but got bias of size "
        "{} instead",
        weight.shape(), conv.out_channels(weight), bias.shape());
  }
  for (const auto& [name, parameter] : {std::pair("weight", weight), std::pair("bias", bias)}) {
    if (!parameter || parameter.dtype() == input.dtype()) continue;
    refuse("Input type (torch.cuda.{}Tensor) and {} type (torch.cuda.{}Tensor) should be the same",
           scalar_name(input.dtype()), name, scalar_name(parameter.dtype()));
  }
  check_floating(input, "convolution");
  if (spatial(input.shape()).product() == 0)
    refuse("Only zero batch or zero channel inputs are supported, but got input shape: {}", input.shape());
}

Dims output_sizes(const Dims& sizes, const Dims& kernel, const Convolution& conv) {
  const auto& [stride, padding, dilation, groups] = conv.geometry;
  Dims padded = sizes, reach = kernel, result = sizes;
  for (int axis = 0; axis < sizes.size(); ++axis) {
    padded[axis] += 2 * padding[axis];
    reach[axis] = dilation[axis] * (kernel[axis] - 1) + 1;
    if (!conv.transposed) {
      result[axis] = padded[axis] < reach[axis] ? 0 : (padded[axis] - reach[axis]) / stride[axis] + 1;
      continue;
    }
    const std::int64_t extra = conv.output_padding[axis];
    if (extra < 0 || extra >= std::max(stride[axis], dilation[axis])) {
      refuse("output padding must be smaller than either stride or dilation, but got {}",
             conv.output_padding);
    }
    result[axis] = (sizes[axis] - 1) * stride[axis] - 2 * padding[axis] + reach[axis] + extra;
  }
  if (std::ranges::min(result) >= 1) return result;
  if (conv.transposed) {
    refuse(
        "Given input size per channel: ({}). Calculated output size per channel: ({}). Output size is too "
        "small",
        fmt::join(sizes, " x "), fmt::join(result, " x "));
  }
  refuse(
      "Calculated padded input size per channel: ({}). Kernel size: ({}). Kernel size can't be greater than "
      "actual input size",
      fmt::join(padded, " x "), fmt::join(reach, " x "));
}

/// A convolution and its transpose are each other's gradient.
void slide(const Tensor& out, const Tensor& in, const Tensor& weight, const Tensor& bias,
           const ConvGeometry& geometry, bool transposed) {
  if (transposed) {
    launch(kernels::ConvBackwardData{write(out), read(in), read(weight), read(bias), geometry});
  } else {
    launch(kernels::Conv{write(out), read(in), read(weight), read(bias), geometry});
  }
}

void give_gradients(Backward& back, const Tensor& input, const Tensor& weight, const Convolution& conv) {
  const Tensor grad = channels_last(back.grad());
  if (back.needs(0)) {
    const Tensor grad_input = Tensor::empty_channels_last(input.shape(), input.dtype());
    slide(grad_input, grad, weight, {}, conv.geometry, !conv.transposed);
    back.give(0, grad_input);
  }
  const bool bias_with_weight = back.needs(2) && back.needs(1) && !conv.transposed;
  if (back.needs(1)) {
    const Tensor grad_weight = Tensor::empty(weight.shape(), weight.dtype());
    const Tensor grad_bias = bias_with_weight ? Tensor::empty({grad.size(1)}, weight.dtype()) : Tensor();
    launch(kernels::ConvBackwardWeights{.grad_weight = write(grad_weight),
                                        .grad_bias = write(grad_bias),
                                        .grad_out = read(conv.transposed ? input : grad),
                                        .in = read(conv.transposed ? grad : input),
                                        .geometry = conv.geometry});
    back.give(1, grad_weight);
    if (grad_bias) back.give(2, grad_bias);
  }
  if (back.needs(2) && !bias_with_weight) {
    Dims axes = all_axes(grad.dim());
    axes.erase(1);
    back.give(2, sum(grad, axes));
  }
}

/// The kernels need the shapes of a plain convolution. An output padding of a whole stride, which dilation
/// allows, has those once the input ends in one more zero.
Tensor absorb_whole_strides(const Tensor& input, const Convolution& conv) {
  Dims widths;
  for (int axis = conv.output_padding.size() - 1; axis >= 0; --axis) {
    widths.push_back(0);
    widths.push_back(conv.output_padding[axis] / conv.geometry.stride[axis]);
  }
  return std::ranges::max(widths) > 0 ? pad_constant(input, widths) : input;
}

Tensor convolve(const Tensor& given, const Tensor& weight, const Tensor& bias, const Convolution& conv) {
  check_operands(given, weight, bias, conv);
  const Dims sizes = output_sizes(spatial(given.shape()), spatial(weight.shape()), conv);
  const Tensor input = absorb_whole_strides(given, conv);
  Tensor result = empty_image(image_shape(input.size(0), conv.out_channels(weight), sizes), input);
  slide(result, input, weight, bias, conv.geometry, conv.transposed);
  if (Tape tape{input, weight, bias}) {
    // PyTorch saves both, whichever gradients are wanted.
    const Saved saved_input = tape.save(input), saved_weight = tape.save(weight);
    tape.record(result,
                [=](Backward& back) { give_gradients(back, back[saved_input], back[saved_weight], conv); });
  }
  return input.is(given) ? result : also_saving(result, {given});
}

/// Sets the geometry's padding for 'same' or 'valid'. An odd element after the last is added to the input.
Tensor pad_by_name(const Tensor& input, const Dims& kernel, const std::string& name, ConvGeometry& geometry) {
  if (name == "valid") return input;
  if (name != "same") refuse("Invalid padding string: '{}'", name);
  if (std::ranges::max(geometry.stride) > 1)
    refuse("padding='same' is not supported for strided convolutions");
  Dims widths = same_padding(kernel, geometry.dilation);
  for (int pair = 0; pair < kernel.size(); ++pair) {
    const std::int64_t both_sides = std::exchange(widths[2 * pair], 0);
    geometry.padding[kernel.size() - 1 - pair] = both_sides;
    widths[2 * pair + 1] -= both_sides;
  }
  return std::ranges::max(widths) > 0 ? pad_constant(input, widths) : input;
}

Tensor convolve_any(int rank, const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
                    const Dims& stride, const Value& padding, const Dims& dilation, std::int64_t groups,
                    const std::optional<Dims>& output_padding) {
  if (weight.dim() != rank + 2)
    refuse("expected a {}D weight, but got one of size {}", rank + 2, weight.shape());
  Convolution conv{.geometry = {per_axis(stride, rank, "stride"),
                                per_axis(padding.text() ? Dims{0} : to_dims(padding), rank, "padding"),
                                per_axis(dilation, rank, "dilation"), groups},
                   .transposed = output_padding.has_value(),
                   .output_padding = per_axis(output_padding.value_or(Dims{0}), rank, "output_padding")};
  return with_batch_axis(input, rank, conv.transposed ? "conv_transpose" : "conv", [&](Tensor images) {
    if (padding.text()) images = pad_by_name(images, spatial(weight.shape()), *padding.text(), conv.geometry);
    return convolve(images, weight, or_undefined(bias), conv);
  });
}

template <int kRank>
Tensor conv(const Tensor& input, const Tensor& weight, const OptionalTensor& bias, const Dims& stride,
            const Value& padding, const Dims& dilation, std::int64_t groups) {
  return convolve_any(kRank, input, weight, bias, stride, padding, dilation, groups, std::nullopt);
}

template <int kRank>
Tensor conv_transpose(const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
                      const Dims& stride, const Value& padding, const Dims& output_padding,
                      std::int64_t groups, const Dims& dilation) {
  if (padding.text()) wrong_type("a tuple of ints", padding);
  return convolve_any(kRank, input, weight, bias, stride, padding, dilation, groups, output_padding);
}

}  // namespace

void declare_convolutions(OpList& ops) {
  const auto declare = [&](Native function, std::vector<std::string_view> examples) {
    ops.push_back({.function = std::move(function),
                   .spellings = kTorch | kFunctional,
                   .examples = std::move(examples),
                   .saves = "input, weight",
                   .autocast = Autocast::Half});
  };
  declare(
      {"conv1d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)", conv<1>},
      {"F.conv1d(x_2x3x7, w_4x3x3, b_4, stride=2, padding=1)", "F.conv1d(x_2x6, w_3x2x4, padding='same')"});
  declare({"conv2d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)", conv<2>},
          {"F.conv2d(x_2x2x5x4, w_3x2x3x3, b_3, padding=1)",
           "F.conv2d(x_1x4x5x5, w_4x2x3x2, None, (2, 1), (1, 2), (1, 2), 2)",
           "F.conv2d(x_1x4x4x2.permute(0, 3, 1, 2), w_2x1x3x2, b_2, padding='same', groups=2)",
           "F.conv2d(x_1x2x3x3, c_2x2x2x2, b_2)"});
  declare({"conv3d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)", conv<3>},
          {"F.conv3d(x_1x2x3x3x4, w_2x2x2x2x2, b_2, padding=(1, 0, 1))"});
  declare({"conv_transpose1d(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, "
           "dilation=1)",
           conv_transpose<1>},
          {"F.conv_transpose1d(x_2x2x4, w_2x3x3, b_3, stride=2, dilation=2)",
           "F.conv_transpose1d(x_1x2x3, w_2x2x2, output_padding=1, dilation=2)"});
  declare({"conv_transpose2d(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, "
           "dilation=1)",
           conv_transpose<2>},
          {"F.conv_transpose2d(x_2x2x3x3, w_2x3x2x2, b_3, stride=2)",
           "F.conv_transpose2d(x_1x4x3x2, w_4x1x3x3, b_2, stride=2, padding=1, output_padding=1, groups=2)"});
  declare({"conv_transpose3d(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, "
           "dilation=1)",
           conv_transpose<3>},
          {"F.conv_transpose3d(x_1x2x2x2x3, w_2x2x2x2x2, stride=2)"});
}

}  // namespace culprit::engine::ops
