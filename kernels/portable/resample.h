#pragma once

#include "kernels/portable/math.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {

/// Which elements of the original axis make up each of the resized one.
template <class T>
struct Interpolation {
  ResampleMode mode;
  bool align_corners;
  Index original, resized;
  T step;

  /// Calls f(index in the original, weight).
  template <class F>
  CULPRIT_BODY void each_source(Index o, F f) const {
    const auto clamped = [&](Index i) { return least(greatest<Index>(i, 0), original - 1); };
    const T centre = (static_cast<T>(o) + T(0.5)) * step;
    T position = align_corners ? static_cast<T>(o) * step : centre - T(0.5);
    if (mode == ResampleMode::Nearest) position = static_cast<T>(o) * step;
    if (mode == ResampleMode::NearestExact) position = centre;
    if (mode == ResampleMode::Linear) position = greatest(position, T(0));
    const T whole = std::floor(position), t = position - whole;
    const int taps = mode == ResampleMode::Cubic ? 4 : mode == ResampleMode::Linear ? 2 : 1;
    for (int tap = 0; tap < taps; ++tap) {
      const int shift = tap - (taps - 1) / 2;
      const T distance = std::abs(t - static_cast<T>(shift));
      f(clamped(static_cast<Index>(whole) + shift), taps == 4   ? cubic(distance)
                                                    : taps == 2 ? 1 - distance
                                                                : 1);
    }
  }

  /// Keys' kernel, with PyTorch's constant of -0.75.
  CULPRIT_BODY static T cubic(T distance) {
    return distance <= 1 ? math::polynomial(distance, 1, 0, -2.25, 1.25)
                         : math::polynomial(distance, 3, -6, 3.75, -0.75);
  }
};

/// The arrays are [tasks, axis, inner], but for an input that is `transposed`: [tasks, inner, axis].
template <class T>
struct ResampleBody {
  Interpolation<T> axis;
  T* out;
  const T* in;
  Index inner;
  bool backward, transposed;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    const Index out_size = backward ? axis.original : axis.resized;
    T* sums = out + task * out_size * inner;
    const T* values = in + task * (backward ? axis.resized : axis.original) * inner;

    for (Index o = 0; o < axis.resized; ++o) {
      axis.each_source(o, [&](Index source, T weight) {
        T* to = sums + (backward ? source : o) * inner;
        if (transposed)
          return team.each(inner, [&](Index i) { to[i] += weight * values[i * axis.original + source]; });
        const T* from = values + (backward ? o : source) * inner;
        team.each(inner, [&](Index i) { to[i] += weight * from[i]; });
      });
    }
  }
};

template <class Device>
void run(Device& device, const Resample& kernel) {
  if (kernel.out.numel() == 0) return;
  const Index original = (kernel.backward ? kernel.out : kernel.in).shape[kernel.axis];
  const Index resized = (kernel.backward ? kernel.in : kernel.out).shape[kernel.axis];
  double step = kernel.scale_factor > 0 ? 1 / kernel.scale_factor : 1. * original / resized;
  if (kernel.align_corners) step = resized > 1 ? (original - 1.) / (resized - 1) : 0;

  // A team shares what lies inside the axis, so that must not be the innermost. Where little of it is used,
  // that is not worth a transposed copy of the original.
  const Dims stored = memory_order(kernel.out);
  const bool is_innermost = stored.back() == kernel.axis && stored.size() > 1,
             sparse = 32 * resized < original;
  const bool transposed = is_innermost && sparse && !kernel.backward;
  Dims order = stored;
  if (is_innermost && !(sparse && kernel.backward)) std::swap(order.back(), order[order.size() - 2]);
  const Array out = permuted(kernel.out, order);
  const int axis = std::find(order.begin(), order.end(), kernel.axis) - order.begin();
  const Index inner = extent(out.shape, axis + 1, out.rank());
  with_float_type(kernel.out.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const Interpolation<T> interpolation{kernel.mode, kernel.align_corners, original, resized,
                                         static_cast<T>(step)};
    device.for_each_row(extent(out.shape, 0, axis), resized * (inner + 32),
                        ResampleBody<T>{interpolation, staging.write_zeros<T>(out),
                                        staging.read<T>(permuted(kernel.in, transposed ? stored : order)),
                                        inner, kernel.backward, transposed});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
