#include "kernels/portable/grid_sample.h"

#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {
namespace {

using portable::bits_as;
using portable::greatest;
using portable::least;
using Axis = portable::GridAxis<float>;

/// The four pixels around each of a few points. The portable kernel keeps a point's taps together, for its
/// Scatter, and so its loops take one point at a time.
class BilinearTaps {
 public:
  static constexpr Index kMostPoints = 256;

  BilinearTaps(const float* points, Index count, const Axis& across, const Axis& down) : count_(count) {
    const auto pixel_at = [](float whole) {  // NaN is outside.
      return static_cast<std::int32_t>(least(greatest(whole, -2.F), float{Axis::kFar}));
    };
    Lanes().each(count, [&](Index i) {
      const float x = across.position(points[2 * i]), y = down.position(points[2 * i + 1]);
      const float right = x - std::floor(x), below = y - std::floor(y);
      unrolled<4>([&](int tap) {
        const std::int32_t column = pixel_at(std::floor(x)) + tap % 2,
                           row = pixel_at(std::floor(y)) + tap / 2;
        const std::int32_t inside = ~(across.outside(column) | down.outside(row));
        masks_[tap][i] = inside;
        places_[tap][i] = (row & inside) * across.size + (column & inside);
        weights_[tap][i] = (tap % 2 != 0 ? right : 1 - right) * (tap / 2 != 0 ? below : 1 - below);
      });
    });
  }

  void blend(float* out, const float* plane) const {
    Lanes().each(count_, [&](Index i) {
      float total = 0;
      unrolled<4>([&](int tap) {
        total +=
            weights_[tap][i] * bits_as<float>(bits_as<std::int32_t>(plane[places_[tap][i]]) & masks_[tap][i]);
      });
      out[i] = total;
    });
  }

 private:
  Index count_;
  std::int32_t places_[4][kMostPoints], masks_[4][kMostPoints];
  float weights_[4][kMostPoints];
};

}  // namespace

void run(Device& device, const GridSample& kernel) {
  const Index channels = kernel.in.shape[1], pixels = extent(kernel.in.shape, 2, 4);
  const Index length = extent(kernel.out.shape, 2, 4);
  if (kernel.grid.nearest || kernel.in.dtype != DType::Float32 || pixels > Axis::kFar || length < 16)
    return portable::run(device, kernel);
  portable::Staging staging(device.backend());
  const float *in = staging.read<float>(kernel.in), *points = staging.read<float>(kernel.grid.points);
  auto* out = staging.write<float>(kernel.out);
  const Axis across(kernel.grid, kernel.in.shape[3]), down(kernel.grid, kernel.in.shape[2]);
  const Index pieces = portable::ceil_div(length, BilinearTaps::kMostPoints);
  parallel_for(kernel.in.shape[0] * pieces, 8 * channels * length / pieces, [&](Index begin, Index end) {
    vectorized([=](auto) {
      for (Index task = begin; task < end; ++task) {
        const Index sample = task / pieces, first = task % pieces * BilinearTaps::kMostPoints;
        const BilinearTaps taps(points + 2 * (sample * length + first),
                                least(BilinearTaps::kMostPoints, length - first), across, down);
        for (Index plane = sample * channels; plane < (sample + 1) * channels; ++plane)
          taps.blend(out + plane * length + first, in + plane * pixels);
      }
    });
  });
  staging.finish();
}

void run(Device& device, const GridSampleBackward& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
