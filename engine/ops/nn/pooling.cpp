#include "engine/ops/nn/pooling.h"

#include <fmt/ranges.h>

#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/literals.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/launch.h"
#include "engine/values/containers.h"

namespace culprit::engine::ops {
namespace {

using kernels::PoolWindow;
using OptionalDims = std::optional<Dims>;
/// The spatial sizes of the result, for a batch of images.
using SizeRule = std::function<Dims(const Tensor&)>;

PoolWindow sliding_window(int rank, const Dims& size, const OptionalDims& stride, const Dims& padding,
                          const Dims& dilation = {1}) {
  const PoolWindow window{per_axis(size, rank, "kernel_size"),
                          per_axis(stride && !stride->empty() ? *stride : size, rank, "stride"),
                          per_axis(padding, rank, "padding"), per_axis(dilation, rank, "dilation")};
  for (int axis = 0; axis < rank; ++axis) {
    if (std::min({window.size[axis], window.stride[axis], window.dilation[axis]}) < 1) {
      refuse("kernel size, stride and dilation should be greater than zero, but got {}, {} and {}",
             window.size, window.stride, window.dilation);
    }
    if (window.padding[axis] < 0 || window.padding[axis] > window.size[axis] / 2) {
      refuse(
          "pad should be at most half of effective kernel size, but got pad={}, kernel_size={} and "
          "dilation={}",
          window.padding[axis], window.size[axis], window.dilation[axis]);
    }
  }
  return window;
}

Dims slid_sizes(const Tensor& images, const PoolWindow& window, bool ceil_mode) {
  const Dims before = spatial(images.shape());
  Dims sizes = before;
  for (int axis = 0; axis < sizes.size(); ++axis) {
    const std::int64_t stride = window.stride[axis], padding = window.padding[axis];
    const std::int64_t reach = window.dilation[axis] * (window.size[axis] - 1) + 1;
    const std::int64_t room = before[axis] + 2 * padding - reach + (ceil_mode ? stride - 1 : 0);
    sizes[axis] = room < 0 ? 0 : room / stride + 1;
    // The last window must start inside the image.
    if (ceil_mode && (sizes[axis] - 1) * stride >= before[axis] + padding) --sizes[axis];
  }
  if (std::ranges::min(sizes) < 1) {
    refuse("Given input size: ({0}x{1}). Calculated output size: ({0}x{2}). Output size is too small",
           images.size(1), fmt::join(before, "x"), fmt::join(sizes, "x"));
  }
  return sizes;
}

/// None keeps an axis as it is.
Dims requested_sizes(const Tensor& images, const Value& request) {
  Dims sizes = spatial(images.shape());
  const std::vector<Value> wanted =
      request.object() ? request.elements() : std::vector(sizes.size(), request);
  if (wanted.size() != sizes.size())
    refuse("output_size must have {} elements, but has {}", sizes.size(), wanted.size());
  for (int axis = 0; axis < sizes.size(); ++axis) {
    if (!wanted[axis].is_none()) sizes[axis] = wanted[axis].integer();
    if (sizes[axis] < 0) refuse("elements of output_size must be greater than or equal to 0");
  }
  return sizes;
}

Tensor empty_pooled(const Tensor& images, const Dims& sizes) {
  check_floating(images, "pool");
  if (spatial(images.shape()).product() == 0) {
    refuse("Expected input to have non-zero size for non-batch dimensions, but got {}", images.shape());
  }
  return empty_image_like(image_shape(images.size(0), images.size(1), sizes), images);
}

Value maximum_pool(int rank, const Tensor& input, const PoolWindow& window, bool return_indices,
                   const SizeRule& sizes) {
  Tensor indices;
  const Tensor pooled = with_batch_axis(input, rank, "max_pool", [&](const Tensor& images) {
    Tensor result = empty_pooled(images, sizes(images));
    Tape tape{images};
    if (tape || return_indices)
      indices = Tensor::empty_like(result, return_indices ? DType::Int64 : DType::Int32);
    launch(kernels::MaxPool{
        .out = write(result), .indices = write(indices), .in = read(images), .window = window});
    if (tape) {
      const Saved saved_images = tape.save(images), saved_indices = tape.save(indices);
      tape.record(result, [=](Backward& back) {
        const Tensor grad = empty_image_like(back.input_shape(0), back[saved_images]);
        launch(kernels::MaxPoolBackward{write(grad), read(back.grad()), read(back[saved_indices]), window});
        back.give(0, grad);
      });
    }
    return result;
  });
  if (!return_indices) return pooled;
  return make_tuple({pooled, indices.dim() > pooled.dim() ? squeeze(indices, 0) : indices});
}

/// `settings` names no arrays.
Tensor average(const Tensor& images, const Dims& sizes, const kernels::AvgPool& settings) {
  const auto run = [settings](const Tensor& out, const Tensor& in, bool backward) {
    launch(kernels::AvgPool{write(out), read(in), settings.window, settings.count_padding, settings.divisor,
                            backward});
  };
  Tensor result = empty_pooled(images, sizes);
  run(result, images, false);
  if (Tape tape{images}) {
    // PyTorch takes a global average as a mean, which saves nothing.
    if (!settings.window.adaptive || sizes.product() != 1) tape.save(images);
    tape.record(result, [run, channels_inside = images.is_channels_last()](Backward& back) {
      const auto make = channels_inside ? Tensor::empty_channels_last : Tensor::empty;
      const Tensor grad = make(back.input_shape(0), back.input_dtype(0));
      run(grad, back.grad(), true);
      back.give(0, grad);
    });
  }
  return result;
}

template <int kRank>
Value max_pool(const Tensor& input, const Dims& size, const OptionalDims& stride, const Dims& padding,
               const Dims& dilation, bool ceil_mode, bool return_indices) {
  const PoolWindow window = sliding_window(kRank, size, stride, padding, dilation);
  return maximum_pool(kRank, input, window, return_indices,
                      [&](const Tensor& images) { return slid_sizes(images, window, ceil_mode); });
}

template <int kRank>
Value adaptive_max_pool(const Tensor& input, const Value& request, bool return_indices) {
  return maximum_pool(kRank, input, {.adaptive = true}, return_indices,
                      [&](const Tensor& images) { return requested_sizes(images, request); });
}

template <int kRank>
Tensor avg_pool(const Tensor& input, const Dims& size, const OptionalDims& stride, const Dims& padding,
                bool ceil_mode, bool count_padding, std::optional<std::int64_t> divisor) {
  if (divisor == 0) refuse("divisor must be not zero");
  const PoolWindow window = sliding_window(kRank, size, stride, padding);
  return with_batch_axis(input, kRank, "avg_pool", [&](const Tensor& images) {
    const Dims sizes = slid_sizes(images, window, ceil_mode);
    // A large box blur takes far fewer sums one axis at a time.
    if (divisor || is_half(images.dtype()) || window.size.product() < 25 * window.stride.product())
      return average(images, sizes,
                     {.window = window, .count_padding = count_padding, .divisor = divisor.value_or(0)});
    Tensor means = images;
    for (int axis = 0; axis < kRank; ++axis) {
      const auto only = [&](const Dims& all, std::int64_t rest) {
        return with_size(Dims::filled(kRank, rest), axis, all[axis]);
      };
      means = average(means, with_size(spatial(means.shape()), axis, sizes[axis]),
                      {.window = {only(window.size, 1), only(window.stride, 1), only(window.padding, 0)},
                       .count_padding = count_padding});
    }
    return means;
  });
}

template <int kRank>
Tensor adaptive_avg_pool(const Tensor& input, const Value& request) {
  return with_batch_axis(input, kRank, "adaptive_avg_pool", [&](const Tensor& images) {
    return adaptive_average(images, requested_sizes(images, request));
  });
}

template <int kRank>
Tensor lp_pool(const Tensor& input, double order, const Dims& size, const OptionalDims& stride,
               bool ceil_mode) {
  const Tensor means = avg_pool<kRank>(pow(input, order), size, stride, {0}, ceil_mode, true, std::nullopt);
  return pow(means * per_axis(size, kRank, "kernel_size").product(), 1 / order);
}

template <int kRank>
Tensor max_unpool(const Tensor& input, const Tensor& indices, const Dims& size, const OptionalDims& stride,
                  const Dims& padding, const OptionalDims& output_size) {
  if (input.shape() != indices.shape()) {
    refuse(
        "Expected shape of indices to be same as that of the input tensor ({}) but got indices tensor with "
        "shape: ({})",
        input.shape(), indices.shape());
  }
  const PoolWindow window = sliding_window(kRank, size, stride, padding);
  return with_batch_axis(input, kRank, "max_unpool", [&](const Tensor& images) {
    Dims sizes = spatial(images.shape());
    for (int axis = 0; axis < kRank; ++axis) {
      sizes[axis] = (sizes[axis] - 1) * window.stride[axis] + window.size[axis] - 2 * window.padding[axis];
    }
    if (output_size)
      sizes = per_axis(output_size->size() == kRank + 2 ? spatial(*output_size) : *output_size, kRank,
                       "output_size");
    const Tensor values = flatten(images, 2);
    const Tensor planes = Tensor::full({images.size(0), images.size(1), sizes.product()}, 0, images.dtype());
    return view("scatter"_op(planes, 2, reshape(indices, values.shape()), values).tensor(),
                image_shape(images.size(0), images.size(1), sizes));
  });
}

}  // namespace

Tensor adaptive_average(const Tensor& images, const Dims& sizes) {
  // The kernel would first make the images channels-last.
  if (sizes.product() == 1 && images.is_floating() && images.numel() > 0 && images.is_contiguous() &&
      !images.is_channels_last())
    return mean(images, sizes_between(all_axes(images.dim()), 2, images.dim()), true);
  return average(images, sizes, {.window = {.adaptive = true}});
}

void declare_pooling(OpList& ops) {
  std::string_view saves;
  const auto declare = [&](Native function, std::vector<std::string_view> examples) {
    ops.push_back({.function = std::move(function),
                   .spellings = kFunctional,
                   .examples = std::move(examples),
                   .saves = saves});
  };
  saves = "input, indices";
  declare({"max_pool1d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, "
           "return_indices=False)",
           max_pool<1>},
          {"F.max_pool1d(x_2x3x7, 2, ceil_mode=True)", "F.max_pool1d(x, 2, return_indices=True)"});
  declare({"max_pool2d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, "
           "return_indices=False)",
           max_pool<2>},
          {"F.max_pool2d(x_2x2x4x4, 2)", "F.max_pool2d(x_1x2x5x6, 3, 2, 1, return_indices=True)",
           "F.max_pool2d(x_1x2x4x5, 2, 1, dilation=2)"});
  declare({"max_pool3d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, "
           "return_indices=False)",
           max_pool<3>},
          {"F.max_pool3d(x_1x2x2x4x4, 2)"});
  declare({"adaptive_max_pool1d(input, output_size, return_indices=False)", adaptive_max_pool<1>},
          {"F.adaptive_max_pool1d(x_2x3x7, 3)"});
  declare({"adaptive_max_pool2d(input, output_size, return_indices=False)", adaptive_max_pool<2>},
          {"F.adaptive_max_pool2d(x_1x2x5x4, (2, 3), True)"});
  declare({"adaptive_max_pool3d(input, output_size, return_indices=False)", adaptive_max_pool<3>},
          {"F.adaptive_max_pool3d(x_1x2x3x2x3, 1)"});

  saves = "input";
  declare({"avg_pool1d(input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, "
           "divisor_override=None)",
           avg_pool<1>},
          {"F.avg_pool1d(x_2x3x6, 3, 2, 1)"});
  declare({"avg_pool2d(input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, "
           "divisor_override=None)",
           avg_pool<2>},
          {"F.avg_pool2d(x_2x2x4x4, 2)", "F.avg_pool2d(x_1x2x5x6, 3, 2, 1, True, False)",
           "F.avg_pool2d(x_1x2x6x4, 3, 2, 1, True)", "F.avg_pool2d(x_2x4x4, 2, divisor_override=3)",
           "F.avg_pool2d(x_1x2x6x7, (5, 7), 1, (2, 1), count_include_pad=False)"});
  declare({"avg_pool3d(input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, "
           "divisor_override=None)",
           avg_pool<3>},
          {"F.avg_pool3d(x_1x2x2x4x4, 2)"});
  declare({"lp_pool1d(input, norm_type, kernel_size, stride=None, ceil_mode=False)", lp_pool<1>},
          {"F.lp_pool1d(x_2x3x4, 2, 2)"});
  declare({"lp_pool2d(input, norm_type, kernel_size, stride=None, ceil_mode=False)", lp_pool<2>},
          {"F.lp_pool2d(p_1x2x4x4, 3, 2)"});

  saves = "input, unless the output is one element";
  declare({"adaptive_avg_pool1d(input, output_size)", adaptive_avg_pool<1>},
          {"F.adaptive_avg_pool1d(x_2x3x7, 3)"});
  declare({"adaptive_avg_pool2d(input, output_size)", adaptive_avg_pool<2>},
          {"F.adaptive_avg_pool2d(x_2x3x4x4, 1)", "F.adaptive_avg_pool2d(x_1x2x5x4, (7, None))"});
  declare({"adaptive_avg_pool3d(input, output_size)", adaptive_avg_pool<3>},
          {"F.adaptive_avg_pool3d(x_1x2x3x2x3, 2)"});

  saves = "indices";
  declare(
      {"max_unpool1d(input, indices, kernel_size, stride=None, padding=0, output_size=None)", max_unpool<1>},
      {"F.max_unpool1d(*F.max_pool1d(x_2x3x4, 2, return_indices=True), 2)"});
  declare(
      {"max_unpool2d(input, indices, kernel_size, stride=None, padding=0, output_size=None)", max_unpool<2>},
      {"F.max_unpool2d(*F.max_pool2d(x_1x2x4x4, 2, return_indices=True), 2, output_size=(1, 2, 5, 5))"});
}

}  // namespace culprit::engine::ops
