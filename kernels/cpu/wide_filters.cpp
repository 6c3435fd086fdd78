// A filter is cut into pieces of 3x3 taps that lie a stride apart. Each piece slides a pixel at a time over
// its own subsample of the image. With those stacked as channels, the whole is one 3x3 convolution of
// stride 1.
#include "kernels/cpu/wide_filters.h"

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector.h"
#include "kernels/cpu/winograd.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::cpu {
namespace {

using portable::ceil_div;

/// The same positions along one axis of an array and of its stack.
struct Subsample {
  /// Position i of the stack stands for start + i * step, where that lies below `size`.
  Subsample(Index start, Index step, Index size, Index stacked_size)
      : first(ceil_div(std::max<Index>(-start, 0), step)),
        count(std::min(ceil_div(std::max<Index>(size - start, 0), step), stacked_size) - first),
        origin(start + first * step) {}

  Index first, count, origin;
};

class Pieces {
 public:
  Pieces(const Dims& weight, const Dims& stride) : stride_(stride) {
    const auto is_start = [&](int axis, Index tap) { return tap % (3 * stride[axis]) < stride[axis]; };
    for (Index row = 0; row < weight[2]; ++row) {
      for (Index column = 0; column < weight[3]; ++column) {
        if (is_start(0, row) && is_start(1, column)) corners_.emplace_back(row, column);
      }
    }
  }

  Index count() const { return std::ssize(corners_); }

  /// Both take an image or a weight. The stack is channels-last.
  void stack(const Array& stacked, const Array& array, const Dims& padding) const {
    each_pair(stacked, array, padding, stacked, [](float& to, float from) { to = from; });
  }
  void add_up(const Array& array, const Array& stacked, const Dims& padding) const {
    each_pair(stacked, array, padding, array, [](float from, float& to) { to += from; });
  }

 private:
  /// Sets the dense `result` to 0 and calls f(an element of the stack, the one that it stands for).
  template <class F>
  void each_pair(const Array& stacked, const Array& array, const Dims& padding, const Array& result,
                 F f) const {
    const Index channels = array.shape[1];
    parallel_for(array.shape[0], stacked.strides[0], [&](Index begin, Index end) {
      for (Index n = begin; n < end; ++n) {
        const Array own = slice(result, n);
        std::fill_n(static_cast<float*>(own.data), own.numel(), 0.F);
        for (Index piece = 0; piece < count(); ++piece) {
          const auto [top, left] = corners_[piece];
          each_pair_of_piece(narrowed(slice(stacked, n), 0, piece * channels, channels), slice(array, n),
                             {top - padding[0], stride_[0], array.shape[2], stacked.shape[2]},
                             {left - padding[1], stride_[1], array.shape[3], stacked.shape[3]}, f);
        }
      }
    });
  }

  template <class F>
  void each_pair_of_piece(const Array& stacked, const Array& array, Subsample down, Subsample across,
                          F f) const {
    const Index channels = array.shape[0], apart = array.strides[0];
    const Index pitch = stacked.strides[2], step = array.strides[2] * stride_[1];
    for (Index row = 0; row < down.count && across.count > 0; ++row) {
      float* left =
          static_cast<float*>(stacked.data) + (down.first + row) * stacked.strides[1] + across.first * pitch;
      float* right = static_cast<float*>(array.data) + (down.origin + row * stride_[0]) * array.strides[1] +
                     across.origin * array.strides[2];
      if (channels < across.count && channels < 8) {
        for (Index c = 0; c < channels; ++c) {
          for (Index x = 0; x < across.count; ++x) f(left[x * pitch + c], right[x * step + c * apart]);
        }
      } else {
        for (Index x = 0; x < across.count; ++x)
          Lanes().each(channels, [&](Index c) { f(left[x * pitch + c], right[x * step + c * apart]); });
      }
    }
  }

  Dims stride_;
  std::vector<std::pair<Index, Index>> corners_;  ///< The first tap of each.
};

}  // namespace

bool try_wide_filters(Device& device, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry) {
  const Dims ones{1, 1}, zeros{0, 0};
  const Dims &out = arrays.out.shape, &weight = arrays.weight.shape;
  if (geometry.groups != 1 || geometry.dilation != ones || std::max(weight[2], weight[3]) <= 3) return false;
  const Pieces pieces(weight, geometry.stride);
  const Index channels = pieces.count() * weight[1];
  const Dims image_shape{out[0], channels, out[2] + 2, out[3] + 2}, filter_shape{out[1], channels, 3, 3};
  // In multiply-adds, with a rough price for stacking an element.
  const Index cost =
      winograd_cost(channels, arrays.out) + 48 * (image_shape.product() + filter_shape.product());
  if (cost > arrays.out.numel() * (arrays.weight.numel() / out[1])) return false;

  portable::Staging staging(device.backend());
  const auto channels_last = [&](const Dims& shape) {
    return Array{staging.scratch<float>(shape.product()), DType::Float32, shape,
                 channels_last_strides(shape)};
  };
  const ConvArrays stacked{channels_last(image_shape), arrays.out, channels_last(filter_shape), arrays.bias};
  if (pass != ConvPass::BackwardData) pieces.stack(stacked.in, arrays.in, geometry.padding);
  if (pass != ConvPass::BackwardWeights) pieces.stack(stacked.weight, arrays.weight, zeros);
  if (!try_winograd(device, pass, stacked, {ones, zeros, ones})) return false;
  if (pass == ConvPass::BackwardData) pieces.add_up(arrays.in, stacked.in, geometry.padding);
  if (pass == ConvPass::BackwardWeights) pieces.add_up(arrays.weight, stacked.weight, zeros);
  return true;
}

}  // namespace culprit::kernels::cpu
