#include "kernels/cpu/patchwise.h"

#include "kernels/cpu/finite.h"
#include "kernels/cpu/parallel.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::cpu {
namespace {

using portable::ceil_div;

/// The windows of a convolution, as a matrix with a row for each pixel of the output.
class Patches {
 public:
  Patches(const ConvArrays& arrays, const ConvGeometry& geometry)
      : image_(static_cast<float*>(arrays.in.data)),
        channels_(arrays.in.shape[1]),
        down_(arrays, geometry, 0),
        across_(arrays, geometry, 1) {}

  Index pixels() const { return down_.outputs * across_.outputs; }
  Index width() const { return down_.taps * across_.taps * channels_; }
  bool overlap() const { return down_.taps > down_.stride || across_.taps > across_.stride; }
  bool are_padded() const { return down_.is_padded() || across_.is_padded(); }
  bool are_the_image() const { return down_.is_pointwise() && across_.is_pointwise(); }

  /// Copies those of `samples` samples from the `first` on.
  void unfold(float* matrix, Index first, Index samples) const {
    const Index length = across_.taps * channels_;
    each_input_row(first, samples, [=, *this](float* row, Index patch_row, Index tap) {
      each_window([&](Index column, Index start, Index begin, Index end) {
        float* to = matrix + (patch_row + column) * width() + tap * length;
        if (row == nullptr || end - begin < length) std::fill_n(to, length, 0.F);
        if (row != nullptr)
          Lanes().each(end - begin, [&](Index i) { to[begin + i] = row[start + begin + i]; });
      });
    });
  }

  /// Adds each element of the matrix to the one of the image that it stands for.
  void fold(const float* matrix, Index first, Index samples) const {
    const Index length = across_.taps * channels_;
    each_input_row(first, samples, [=, *this](float* row, Index patch_row, Index tap) {
      if (row == nullptr) return;
      each_window([&](Index column, Index start, Index begin, Index end) {
        const float* from = matrix + (patch_row + column) * width() + tap * length;
        Lanes().each(end - begin, [&](Index i) { row[start + begin + i] += from[begin + i]; });
      });
    });
  }

 private:
  /// Along it, input = output * stride + tap - padding.
  struct Axis {
    Axis(const ConvArrays& arrays, const ConvGeometry& geometry, int axis)
        : inputs(arrays.in.shape[2 + axis]),
          outputs(arrays.out.shape[2 + axis]),
          taps(arrays.weight.shape[2 + axis]),
          stride(geometry.stride[axis]),
          padding(geometry.padding[axis]) {}

    bool is_padded() const { return padding > 0 || reach() > inputs; }
    bool is_pointwise() const { return taps == 1 && stride == 1 && !is_padded() && outputs == inputs; }
    /// The inputs and the padding that the windows span.
    Index reach() const { return (outputs - 1) * stride + taps; }

    Index inputs, outputs, taps, stride, padding;
  };

  /// Calls f(a row of the image or null in the padding, the first patch of a row that covers it, the tap that
  /// does). No two threads get the same row.
  template <class F>
  void each_input_row(Index first, Index samples, F f) const {
    const Index reach = down_.reach(), pitch = across_.inputs * channels_;
    parallel_for(samples * reach, across_.outputs * width() / down_.stride, [&](Index begin, Index end) {
      vectorized([=, *this](auto) {
        for (Index task = begin; task < end; ++task) {
          const Index sample = task / reach, padded = task % reach, y = padded - down_.padding;
          float* row =
              y < 0 || y >= down_.inputs ? nullptr : image_ + ((first + sample) * down_.inputs + y) * pitch;
          for (Index output = std::min(padded / down_.stride, down_.outputs - 1);
               output >= 0 && padded - output * down_.stride < down_.taps; --output)
            f(row, sample * pixels() + output * across_.outputs, padded - output * down_.stride);
        }
      });
    });
  }

  /// Calls f(a column of the output, where its window starts in a row, and which of its elements lie within).
  template <class F>
  void each_window(F f) const {
    for (Index column = 0; column < across_.outputs; ++column) {
      const Index x = column * across_.stride - across_.padding;
      f(column, x * channels_, std::max<Index>(-x, 0) * channels_,
        std::min(across_.taps, across_.inputs - x) * channels_);
    }
  }

  float* image_;
  Index channels_;
  Axis down_, across_;
};

bool pays(ConvPass pass, const Patches& patches, Index channels, Index filters) {
  // Narrow matrices leave vectors half empty, and only many filters make up for copying the patches.
  if (patches.width() < 16) return false;
  if (patches.are_the_image()) return filters >= 16;
  if (!patches.overlap()) return filters >= 64;
  // oneDNN's loops for AVX2 reach two thirds of a matrix product's rate. Those for AVX-512 fall short only
  // for a weight's gradient.
  return channels >= 16 && filters >= 128 && (vector_width() < 16 || pass == ConvPass::BackwardWeights);
}

}  // namespace

bool try_patchwise(Device& device, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry) {
  if (geometry.groups != 1 || geometry.dilation != Dims{1, 1}) return false;
  const Patches patches(arrays, geometry);
  const Index samples = arrays.in.shape[0], filters = arrays.out.shape[1], width = patches.width();
  if (!pays(pass, patches, arrays.in.shape[1], filters)) return false;
  if (pass == ConvPass::Forward && patches.are_padded() && !all_finite(arrays.weight)) return false;

  Backend& backend = device.backend();
  portable::Staging staging(backend);
  const Array by_tap = with_last(arrays.weight, 1);
  const Array weight = portable::array_of(
      pass == ConvPass::BackwardWeights ? staging.write<float>(by_tap) : staging.read<float>(by_tap),
      {filters, width});
  // So many samples at a time that their patches stay in the cache.
  constexpr Index kCachedFloats = 1 << 20;
  const bool copies = !patches.are_the_image();
  const Index group =
      copies ? ceil_div(samples, ceil_div(samples * patches.pixels() * width, kCachedFloats)) : samples;
  float* matrix =
      copies ? staging.scratch<float>(group * patches.pixels() * width) : static_cast<float*>(arrays.in.data);
  for (Index first = 0; first < samples; first += group) {
    const Index count = std::min(group, samples - first);
    const Array in = portable::array_of(matrix, {count * patches.pixels(), width});
    const Array out = contiguous_array(slice(arrays.out, first).data, DType::Float32, {in.shape[0], filters});
    if (copies && pass != ConvPass::BackwardData) patches.unfold(matrix, first, count);
    if (pass == ConvPass::Forward) {
      backend.launch(
          MatMul{out, in, transposed(weight), arrays.bias ? broadcast(arrays.bias, out.shape) : Array{}});
    } else if (pass == ConvPass::BackwardWeights) {
      backend.launch(MatMul{weight, transposed(out), in, first > 0 ? weight : Array{}});
    } else {
      backend.launch(MatMul{in, out, weight});
      if (!copies) continue;
      backend.launch(Fill{narrowed(arrays.in, 0, first, count), 0});
      patches.fold(matrix, first, count);
    }
  }
  if (pass == ConvPass::BackwardWeights && patches.are_padded() && !all_finite(weight)) return false;
  staging.finish();
  return true;
}

}  // namespace culprit::kernels::cpu
