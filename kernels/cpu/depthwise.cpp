// A tap's gradient is the sum of grad_out * in over a rectangle. The padding is never read, so a NaN cannot
// spread through it.
#include "kernels/cpu/depthwise.h"

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::cpu {
namespace {

using portable::ceil_div;

constexpr int kChannelUnit = 8;

/// One axis, along which input = output * stride + tap - padding.
struct ConvAxis {
  /// The outputs for which a tap lies within the input.
  struct Reach {
    Index first, last;
  };

  ConvAxis(const ConvArrays& arrays, const ConvGeometry& geometry, int axis)
      : inputs(arrays.in.shape[2 + axis]),
        outputs(arrays.out.shape[2 + axis]),
        stride(geometry.stride[axis]),
        padding(geometry.padding[axis]) {
    const auto first_to_read = [&](Index input, Index tap) {
      return std::min(ceil_div(std::max<Index>(input + padding - tap, 0), stride), outputs);
    };
    for (Index tap = 0; tap < arrays.weight.shape[2 + axis]; ++tap)
      taps.push_back({first_to_read(0, tap), first_to_read(inputs, tap)});
  }

  Index input_of(Index output, Index tap) const { return output * stride + tap - padding; }

  Index inputs, outputs, stride, padding;
  std::vector<Reach> taps;
};

/// Rows of one sample's output that stay in the cache for all the taps. All arrays have their channels last.
struct OutputBand {
  const ConvAxis &down, &across;
  Index channels, top, bottom;
  const float *grad_out, *in;
  float* sums;

  /// For kVectors of the channels from `first` on, which are summed in registers.
  template <int kLanes, int kVectors>
  void add_to_tap(Index row_tap, Index column_tap, Index first) const {
    using Vector = VectorOf<float, kLanes>;
    const auto [left, right] = across.taps[column_tap];
    const Index last = std::min(bottom, down.taps[row_tap].last);
    typename Vector::Type totals[kVectors] = {};
    for (Index row = std::max(top, down.taps[row_tap].first); row < last; ++row) {
      const float* g = grad_out + row * across.outputs * channels + first;
      const float* x = in + down.input_of(row, row_tap) * across.inputs * channels + first;
      for (Index column = left; column < right; ++column) {
        unrolled<kVectors>([&](int v) {
          totals[v] += Vector::at(g + column * channels + v * kLanes) *
                       Vector::at(x + across.input_of(column, column_tap) * channels + v * kLanes);
        });
      }
    }
    float* sum = sums + (row_tap * std::ssize(across.taps) + column_tap) * channels + first;
    unrolled<kVectors>([&](int v) { Vector::at(sum + v * kLanes) += totals[v]; });
  }

  /// Takes the channels from `first` on, in ever narrower pieces.
  template <int kLanes, int kVectors>
  void add_to_sums(Index first) const {
    for (; first + kLanes * kVectors <= channels; first += kLanes * kVectors) {
      for (Index row_tap = 0; row_tap < std::ssize(down.taps); ++row_tap) {
        for (Index column_tap = 0; column_tap < std::ssize(across.taps); ++column_tap)
          add_to_tap<kLanes, kVectors>(row_tap, column_tap, first);
      }
    }
    if constexpr (kVectors > 1) {
      add_to_sums<kLanes, kVectors / 2>(first);
    } else if constexpr (kLanes > kChannelUnit) {
      add_to_sums<kLanes / 2, 1>(first);
    }
  }
};

}  // namespace

bool try_depthwise(Backend& backend, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry) {
  const Index channels = geometry.groups;
  if (pass != ConvPass::BackwardWeights || geometry.dilation != Dims{1, 1}) return false;
  if (arrays.in.shape[1] != channels || arrays.out.shape[1] != channels) return false;
  if (channels % kChannelUnit != 0 || arrays.weight.shape[3] <= 3) return false;

  constexpr Index kBandPixels = 32;
  const ConvAxis down(arrays, geometry, 0), across(arrays, geometry, 1);
  const Index rows = ceil_div(kBandPixels, across.outputs), bands = ceil_div(down.outputs, rows);
  const Index tasks = arrays.in.shape[0] * bands;
  const Index shares = threads_for(tasks, kBandPixels * arrays.weight.numel() / kChannelUnit);
  portable::Staging staging(backend);
  const Array sums =
      staging.scratch(DType::Float32, {shares, arrays.weight.shape[2], arrays.weight.shape[3], channels});
  backend.launch(Fill{sums, 0});
  each_share(shares, [&](Index share) {
    const auto part = [](const Array& array, Index n) { return static_cast<float*>(slice(array, n).data); };
    for (Index task = tasks * share / shares; task < tasks * (share + 1) / shares; ++task) {
      const OutputBand band{.down = down,
                            .across = across,
                            .channels = channels,
                            .top = task % bands * rows,
                            .bottom = (task % bands + 1) * rows,
                            .grad_out = part(arrays.out, task / bands),
                            .in = part(arrays.in, task / bands),
                            .sums = part(sums, share)};
      vectorized([band]<int kFloats>(Width<kFloats>) { band.add_to_sums<kFloats, 8>(0); });
    }
  });
  backend.launch(Reduce{ReduceOp::Sum, with_last(arrays.weight, 0), sums});
  return true;
}

}  // namespace culprit::kernels::cpu
