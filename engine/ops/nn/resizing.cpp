// Ops that change an image's resolution, or trade it for channels.
#include <cmath>

#include "engine/autograd/tape.h"
#include "engine/ops/creation.h"
#include "engine/ops/dtypes.h"
#include "engine/ops/gather.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/padding.h"
#include "engine/ops/nn/pooling.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

using kernels::ResampleMode;

/// `settings` names no arrays.
Tensor resample_axis(const Tensor& input, std::int64_t size, const kernels::Resample& settings) {
  const auto run = [settings](const Tensor& in, const Dims& shape, bool backward) {
    Tensor out = empty_image_like(shape, in);
    launch(kernels::Resample{write(out), read(in), settings.axis, settings.mode, settings.align_corners,
                             settings.scale_factor, backward});
    return out;
  };
  Tensor result = run(input, with_size(input.shape(), settings.axis, size), false);
  if (Tape tape{input}) {
    tape.record(result, [run](Backward& back) { back.give(0, run(back.grad(), back.input_shape(0), true)); });
  }
  return result;
}

ResampleMode resample_mode(const std::string& mode, int rank) {
  if (mode == "nearest") return ResampleMode::Nearest;
  if (mode == "nearest-exact") return ResampleMode::NearestExact;
  const int needed = mode == "linear"                          ? 3
                     : mode == "bilinear" || mode == "bicubic" ? 4
                     : mode == "trilinear"                     ? 5
                                                               : 0;
  if (needed == 0)
    refuse("mode must be nearest, linear, bilinear, bicubic, trilinear, area or nearest-exact, but got {}",
           mode);
  if (rank != needed) refuse("Got {}D input, but {} mode needs {}D input", rank, mode, needed);
  return mode == "bicubic" ? ResampleMode::Cubic : ResampleMode::Linear;
}

/// One number for each spatial axis.
std::vector<double> spatial_numbers(const Value& given, const Tensor& input) {
  const std::size_t rank = input.dim() - 2;
  if (given.object() == nullptr) return std::vector(rank, given.number());
  std::vector<double> numbers = from_value<std::vector<double>>(given);
  if (numbers.size() != rank) {
    refuse(
        "Input and output must have the same number of spatial dimensions, but got input with spatial "
        "dimensions "
        "of {} and {} output sizes",
        spatial(input.shape()), numbers.size());
  }
  return numbers;
}

Tensor interpolate(const Tensor& input, const Value& size, const Value& scale_factor, const std::string& mode,
                   std::optional<bool> align_corners, bool recompute_scale_factor, bool antialias) {
  if (input.dim() < 3 || input.dim() > 5)
    refuse("Only 3D, 4D and 5D input Tensors supported (got {}D)", input.dim());
  if (size.is_none() == scale_factor.is_none())
    refuse("exactly one of size or scale_factor should be defined");
  if (align_corners && (mode.starts_with("nearest") || mode == "area")) {
    refuse(
        "align_corners option can only be set with the interpolating modes: linear | bilinear | bicubic | "
        "trilinear");
  }
  if (antialias) unsupported("interpolate with antialias=True");
  if (input.dtype() != DType::UInt8) check_floating(input, "upsample");

  const std::vector<double> numbers = spatial_numbers(size.is_none() ? scale_factor : size, input);
  Dims sizes = spatial(input.shape());
  for (int axis = 0; axis < sizes.size(); ++axis) {
    const double wanted = std::floor(numbers[axis] * (size.is_none() ? sizes[axis] : 1));
    if (sizes[axis] < 1 || !(wanted >= 1 && wanted < 1e15))
      refuse("Input and output sizes should be greater than 0");
    sizes[axis] = static_cast<std::int64_t>(wanted);
  }
  if (mode == "area") return adaptive_average(input, sizes);

  Tensor result = input;
  for (int axis = 0; axis < sizes.size(); ++axis) {
    const bool uses_factor = size.is_none() && !recompute_scale_factor && sizes[axis] != input.size(axis + 2);
    result = resample_axis(result, sizes[axis],
                           {.axis = axis + 2,
                            .mode = resample_mode(mode, input.dim()),
                            .align_corners = align_corners.value_or(false),
                            .scale_factor = uses_factor ? numbers[axis] : 0});
  }
  return result;
}

/// Splits the last three axes into `parts`, reorders those, and joins them into `joined`, as a new tensor.
Tensor regroup(const Tensor& input, const Dims& parts, const Dims& order, const Dims& joined) {
  Dims split = parts, axes{0}, shape(input.shape().begin(), input.shape().end() - 3);
  split.insert(0, shape.product());
  for (const std::int64_t axis : order) axes.push_back(axis + 1);
  for (const std::int64_t size : joined) shape.push_back(size);
  return reshape_result(packed_copy(permute(reshape(input, split), axes)), shape);
}

std::array<std::int64_t, 3> image_sizes(const Tensor& input, std::int64_t factor) {
  if (input.dim() < 3)
    refuse("expected input to have at least 3 dimensions, but got input with {} dimension(s)", input.dim());
  if (factor < 1) refuse("expected a positive factor, but got {}", factor);
  return {input.size(-3), input.size(-2), input.size(-1)};
}

Tensor pixel_shuffle(const Tensor& input, std::int64_t factor) {
  const auto [channels, height, width] = image_sizes(input, factor);
  const std::int64_t kept = channels / (factor * factor);
  if (kept * factor * factor != channels) {
    refuse(
        "pixel_shuffle expects its input's 'channel' dimension to be divisible by the square of "
        "upscale_factor, "
        "but input.size(-3)={} is not divisible by {}",
        channels, factor * factor);
  }
  return regroup(input, {kept, factor, factor, height, width}, {0, 3, 1, 4, 2},
                 {kept, height * factor, width * factor});
}

Tensor pixel_unshuffle(const Tensor& input, std::int64_t factor) {
  const auto [channels, height, width] = image_sizes(input, factor);
  if (height % factor != 0 || width % factor != 0) {
    refuse(
        "pixel_unshuffle expects height and width to be divisible by downscale_factor {}, but they are {} "
        "and {}",
        factor, height, width);
  }
  return regroup(input, {channels, height / factor, factor, width / factor, factor}, {0, 2, 4, 1, 3},
                 {channels * factor * factor, height / factor, width / factor});
}

Tensor channel_shuffle(const Tensor& input, std::int64_t groups) {
  image_sizes(input, groups);
  if (input.size(1) % groups != 0) {
    refuse("Number of channels must be divisible by groups. Got {} channels and {} groups.", input.size(1),
           groups);
  }
  const Tensor grouped = reshape(input, {input.size(0), groups, input.size(1) / groups, -1});
  return reshape_result(packed_copy(transpose(grouped, 1, 2)), input.shape());
}

Dims both_sides(const Dims& padding, int sign) {
  const Dims pair = per_axis(padding, 2, "padding");
  return {sign * pair[1], sign * pair[1], sign * pair[0], sign * pair[0]};
}

/// [batch, channels * kernel area, windows], as a view or a copy.
Tensor patches(Tensor images, const Dims& kernel, const Dims& dilation, const Dims& stride) {
  for (int axis = 0; axis < 2; ++axis) {
    const std::int64_t size = per_axis(kernel, 2, "kernel_size")[axis],
                       step = per_axis(dilation, 2, "dilation")[axis];
    if (size < 1 || step < 1) refuse("kernel size and dilation should be greater than zero");
    images = narrow(unfold(images, axis + 2, step * (size - 1) + 1, per_axis(stride, 2, "stride")[axis]), -1,
                    0, size, step);
  }
  return flatten(flatten(permute(images, {0, 1, 4, 5, 2, 3}), 4), 1, 3);
}

Tensor unfold_images(const Tensor& input, const Dims& kernel, const Dims& dilation, const Dims& padding,
                     const Dims& stride) {
  return with_batch_axis(input, 2, "unfold", [&](const Tensor& images) {
    return patches(pad_constant(images, both_sides(padding, 1)), kernel, dilation, stride);
  });
}

/// Adds each element back at the place that unfolding would take it from.
Tensor fold_images(const Tensor& input, const Dims& output_size, const Dims& kernel, const Dims& dilation,
                   const Dims& padding, const Dims& stride) {
  return with_batch_axis(input, 1, "fold", [&](const Tensor& columns) {
    const Dims sizes = per_axis(output_size, 2, "output_size"), widths = both_sides(padding, 1);
    const std::int64_t height = sizes[0] + 2 * widths[2], width = sizes[1] + 2 * widths[0];
    const Tensor places =
        patches(view(arange(height * width), {1, 1, height, width}), kernel, dilation, stride);
    if (columns.size(1) % places.size(1) != 0 || columns.size(2) != places.size(2)) {
      refuse(
          "Given output_size={} and kernel_size={}, expected a multiple of {} channels and {} sliding "
          "blocks, but got input of size {}",
          sizes, kernel, places.size(1), places.size(2), columns.shape());
    }
    const std::int64_t batch = columns.size(0), channels = columns.size(1) / places.size(1);
    const Tensor sums =
        index_add(zeros({batch, channels, height * width}, columns.dtype()), 2, flatten(places),
                  reshape(columns.detach(), {batch, channels, places.numel()}));
    Tensor result =
        pad_constant(reshape_result(sums, {batch, channels, height, width}), both_sides(padding, -1));
    if (Tape tape{columns}) {
      tape.record(result, [=](Backward& back) {
        back.give(0, unfold_images(back.grad(), kernel, dilation, padding, stride));
      });
    }
    return result;
  });
}

}  // namespace

void declare_resizing(OpList& ops) {
  ops.insert(
      ops.end(),
      {
          {.function = {"interpolate(input, size=None, scale_factor=None, mode='nearest', "
                        "align_corners=None, recompute_scale_factor=None, antialias=False)",
                        interpolate},
           .spellings = kFunctional,
           .examples = {"F.interpolate(x_1x2x2x3, scale_factor=2)",
                        "F.interpolate(x_1x2x3x4, size=(5, 3), mode='bilinear')",
                        "F.interpolate(x_1x2x3x3, scale_factor=1.5, mode='bilinear', align_corners=True)",
                        "F.interpolate(x_2x2x5, scale_factor=1.7, mode='linear')",
                        "F.interpolate(x_1x1x4x4, size=6, mode='bicubic')",
                        "F.interpolate(x_1x1x2x2x3, size=3, mode='trilinear')",
                        "F.interpolate(x_1x2x5, size=7, mode='nearest-exact')",
                        "F.interpolate(x_1x2x5x4, size=2, mode='area')"},
           .autocast = Autocast::Float32,
           .aliases = {"upsample"}},
          {.function = {"pixel_shuffle(input, upscale_factor)", pixel_shuffle},
           .spellings = kTorch | kFunctional,
           .examples = {"F.pixel_shuffle(x_2x8x2x3, 2)"}},
          {.function = {"pixel_unshuffle(input, downscale_factor)", pixel_unshuffle},
           .spellings = kTorch | kFunctional,
           .examples = {"F.pixel_unshuffle(x_2x4x6, 2)"}},
          {.function = {"channel_shuffle(input, groups)", channel_shuffle},
           .spellings = kTorch | kFunctional,
           .examples = {"F.channel_shuffle(x_2x6x2x2, 2)"}},
          {.function = {"unfold(input, kernel_size, dilation=1, padding=0, stride=1)", unfold_images},
           .spellings = kFunctional,
           .examples = {"F.unfold(x_2x2x4x5, (2, 3), padding=1, stride=(2, 1))",
                        "F.unfold(x_2x4x4, 2, dilation=2)"}},
          {.function = {"fold(input, output_size, kernel_size, dilation=1, padding=0, stride=1)",
                        fold_images},
           .spellings = kFunctional,
           .examples = {"F.fold(x_2x8x6, (3, 4), 2)", "F.fold(x_1x4x9, 4, 2, padding=1, stride=2)"},
           .drops_nan = "what falls on the padding is cut off"},
      });
}

}  // namespace culprit::engine::ops
