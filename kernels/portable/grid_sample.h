// A point reads a square of pixels, its taps: 1 by 1 for the nearest, and 2 by 2 to blend. They are found
// once, for all channels.
#pragma once

#include <cmath>

#include "kernels/portable/spread.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {

template <class T>
struct GridAxis {
  static constexpr std::int32_t kFar = 1 << 30;  ///< Places along an axis are int32, which vectorises.

  GridAxis(const SampleGrid& grid, Index pixels)
      : scale(static_cast<T>(grid.align_corners ? pixels - 1 : pixels) / 2),
        centre(static_cast<T>(pixels - 1) / 2),
        low(grid.border ? 0 : -kInfinity<T>),
        high(grid.border ? 2 * centre : kInfinity<T>),
        size(static_cast<std::int32_t>(least<Index>(pixels, kFar))) {}

  /// In pixels. NaN stays.
  CULPRIT_BODY T position(T coordinate) const {
    return least(high, greatest(low, coordinate * scale + centre));
  }
  /// As in PyTorch, a point on the border gets none.
  CULPRIT_BODY T gradient(T coordinate, T of_position) const {
    const T at = position(coordinate);
    return at == low || at == high ? 0 : scale * of_position;
  }
  /// -1 if it is, and otherwise 0.
  CULPRIT_BODY std::int32_t outside(std::int32_t pixel) const { return (pixel | (size - 1 - pixel)) >> 31; }

  T scale, centre, low, high;
  std::int32_t size;
};

/// Points are counted through the whole batch.
template <class T, class Side>
struct GridTaps {
  static constexpr int kSide = Side::value, kCount = kSide * kSide;

  /// -1 if the tap is inside the image, and otherwise 0. A branch would be mispredicted all along the border.
  CULPRIT_BODY Index inside(Index point, int tap) const { return ~(places[point * kCount + tap] >> 63); }
  CULPRIT_BODY T if_inside(Index point, int tap, T value) const {
    using Word = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
    return bits_as<T>(bits_as<Word>(value) & static_cast<Word>(inside(point, tap)));
  }
  CULPRIT_BODY T pixel(const T* plane, Index point, int tap) const {
    return if_inside(point, tap, plane[places[point * kCount + tap] & inside(point, tap)]);
  }
  /// The part of a tap's weight that comes from x, for axis 0, or from y.
  CULPRIT_BODY T factor(Index point, int tap, int axis) const {
    if constexpr (kSide == 1) return 1;
    const T fraction = fractions[2 * point + axis];
    return (tap >> axis & 1) != 0 ? fraction : 1 - fraction;
  }
  CULPRIT_BODY T weight(Index point, int tap) const { return factor(point, tap, 0) * factor(point, tap, 1); }

  const T* points;
  Index* places;  ///< [points, taps]: row-major within a plane, or -1 outside it.
  T* fractions;   ///< [points, 2]: how far each is past its first tap.
  GridAxis<T> across, down;
  Index channels, pixels, points_each;
};

template <class T, class Side>
struct FindTaps {
  static constexpr Index kPiece = 1024;

  GridTaps<T, Side> taps;
  Index count;

  template <class Team>
  CULPRIT_BODY void operator()(Index piece, Team& team) const {
    constexpr int kSide = Side::value;
    const auto first_tap = [&](Index at, const GridAxis<T>& axis) {
      const T position = axis.position(taps.points[at]);
      const T whole = kSide == 1 ? std::nearbyint(position) : std::floor(position);
      taps.fractions[at] = position - whole;
      return static_cast<std::int32_t>(
          least(greatest(whole, T(-2)), T(GridAxis<T>::kFar)));  // NaN is outside.
    };
    team.each(least(Index{kPiece}, count - piece * kPiece), [&](Index i) {
      const Index point = piece * kPiece + i;
      const std::int32_t left = first_tap(2 * point, taps.across), top = first_tap(2 * point + 1, taps.down);
      const auto place = [&](std::int32_t x, std::int32_t y) {
        return (Index{y} * taps.across.size + x) | taps.across.outside(x) | taps.down.outside(y);
      };
      Index* places = taps.places + point * kSide * kSide;
      places[0] = place(left, top);
      if constexpr (kSide == 2) {
        places[1] = place(left + 1, top);
        places[2] = place(left, top + 1);
        places[3] = place(left + 1, top + 1);
      }
    });
  }
};

/// Calls `visit` with the taps of a grid on these images.
template <class Device, class Visit>
void with_taps(Device& device, Staging& staging, const Array& images, const SampleGrid& grid, Visit visit) {
  const auto find = [&]<class T, class Side>(T, Side) {
    const Index count = grid.points.numel() / 2, piece = FindTaps<T, Side>::kPiece;
    const GridTaps<T, Side> taps{.points = staging.read<T>(grid.points),
                                 .places = staging.scratch<Index>(count * GridTaps<T, Side>::kCount),
                                 .fractions = staging.scratch<T>(2 * count),
                                 .across = {grid, images.shape[3]},
                                 .down = {grid, images.shape[2]},
                                 .channels = images.shape[1],
                                 .pixels = extent(images.shape, 2, 4),
                                 .points_each = extent(grid.points.shape, 1, 3)};
    spread_rows(device, ceil_div(count, piece), piece, 16 * piece, FindTaps<T, Side>{taps, count});
    visit(taps);
  };
  with_float_type(images.dtype, [&](auto number) {
    if (grid.nearest) return find(number, std::integral_constant<int, 1>{});
    find(number, std::integral_constant<int, 2>{});
  });
}

template <class T, class Side>
struct BlendTaps {
  GridTaps<T, Side> taps;
  T* out;
  const T* in;

  template <class Team>
  CULPRIT_BODY void operator()(Index plane, Team& team) const {
    const Index first = plane / taps.channels * taps.points_each;
    team.each(taps.points_each, [&](Index i) {
      T total = 0;
      for (int tap = 0; tap < GridTaps<T, Side>::kCount; ++tap)
        total += taps.weight(first + i, tap) * taps.pixel(in + plane * taps.pixels, first + i, tap);
      out[plane * taps.points_each + i] = total;
    });
  }
};

template <class Device>
void run(Device& device, const GridSample& kernel) {
  if (kernel.out.numel() == 0) return;
  Staging staging(device.backend());
  with_taps(device, staging, kernel.in, kernel.grid, [&]<class T, class Side>(const GridTaps<T, Side>& taps) {
    spread_rows(device, extent(kernel.in.shape, 0, 2), taps.points_each, 16 * taps.points_each,
                BlendTaps<T, Side>{taps, staging.write<T>(kernel.out), staging.read<T>(kernel.in)});
  });
  staging.finish();
}

/// Each tap's share of the gradient, for a Scatter to add up in an order that repeats.
template <class T, class Side>
struct ShareAmongTaps {
  GridTaps<T, Side> taps;
  T* shares;
  const T* grad_out;

  template <class Team>
  CULPRIT_BODY void operator()(Index plane, Team& team) const {
    constexpr int kCount = GridTaps<T, Side>::kCount;
    const Index first = plane / taps.channels * taps.points_each;
    team.each(taps.points_each, [&](Index i) {
      const Index at = plane * taps.points_each + i;
      for (int tap = 0; tap < kCount; ++tap)
        shares[at * kCount + tap] =
            taps.if_inside(first + i, tap, grad_out[at] * taps.weight(first + i, tap));
    });
  }
};

template <class T, class Side>
struct PointGradients {
  GridTaps<T, Side> taps;
  T* grad_points;
  const T *grad_out, *in;

  template <class Team>
  CULPRIT_BODY void operator()(Index sample, Team& team) const {
    team.each(taps.points_each, [&](Index i) {
      const Index point = sample * taps.points_each + i;
      T sums[4] = {};
      for (Index plane = sample * taps.channels; plane < (sample + 1) * taps.channels; ++plane) {
        const T grad = grad_out[plane * taps.points_each + i];
        for (int tap = 0; tap < 4; ++tap)
          sums[tap] += grad * taps.pixel(in + plane * taps.pixels, point, tap);
      }
      const auto slope = [&](int from, int to, int other_axis) {
        return (sums[to] - sums[from]) * taps.factor(point, from, other_axis);
      };
      const T of_x = slope(0, 1, 1) + slope(2, 3, 1), of_y = slope(0, 2, 0) + slope(1, 3, 0);
      grad_points[2 * point] = taps.across.gradient(taps.points[2 * point], of_x);
      grad_points[2 * point + 1] = taps.down.gradient(taps.points[2 * point + 1], of_y);
    });
  }
};

template <class Device>
void run(Device& device, const GridSampleBackward& kernel) {
  Staging staging(device.backend());
  with_taps(device, staging, kernel.in, kernel.grid, [&]<class T, class Side>(const GridTaps<T, Side>& taps) {
    const T* grad_out = staging.read<T>(kernel.grad_out);
    const Index batch = kernel.in.shape[0], length = taps.points_each * GridTaps<T, Side>::kCount;
    if (kernel.grad_in) {
      T* shares = staging.scratch<T>(batch * taps.channels * length);
      spread_rows(device, batch * taps.channels, taps.points_each, 4 * length,
                  ShareAmongTaps<T, Side>{taps, shares, grad_out});
      device.backend().launch(Scatter{
          ScatterOp::Add,
          array_of(staging.write_zeros<T>(kernel.grad_in), {batch, taps.channels, taps.pixels}),
          array_of(shares, {batch, taps.channels, length}), array_of(taps.places, {batch, 1, length}), 2});
    }
    if (!kernel.grad_points) return;
    if constexpr (Side::value == 1) {
      device.backend().launch(Fill{kernel.grad_points, 0});
    } else {
      spread_rows(device, batch, taps.points_each, 8 * length * taps.channels,
                  PointGradients<T, Side>{taps, staging.write<T>(kernel.grad_points), grad_out,
                                          staging.read<T>(kernel.in)});
    }
  });
  staging.finish();
}

}  // namespace culprit::kernels::portable
