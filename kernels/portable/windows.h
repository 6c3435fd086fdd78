#pragma once

#include "kernels/portable/body.h"
#include "kernels/table/spatial.h"

namespace culprit::kernels::portable {

struct Taps {
  Index first, last;
};

/// How a window slides along one spatial axis.
struct WindowAxis {
  Index in = 1, out = 1;
  Index size = 1, stride = 1, padding = 0, dilation = 1;
  bool adaptive = false;

  /// Where the window of output `o` begins, and the place after its last element. Both may lie outside.
  CULPRIT_BODY Index start(Index o) const { return adaptive ? o * in / out : o * stride - padding; }
  CULPRIT_BODY Index stop(Index o) const {
    return adaptive ? ceil_div((o + 1) * in, out) : start(o) + (size - 1) * dilation + 1;
  }
  /// The window's ends within the input. One that misses the input gets the nearest element.
  CULPRIT_BODY Taps inside(Index o) const {
    Taps taps{start(o), stop(o) - 1};
    while (taps.first < 0) taps.first += dilation;
    while (taps.last >= in) taps.last -= dilation;
    return {least(taps.first, in - 1), greatest(taps.last, least(taps.first, in - 1))};
  }
  /// The first and last outputs whose windows span input `i`. There may be none.
  CULPRIT_BODY Taps over(Index i) const {
    if (adaptive) return {i * out / in, ceil_div((i + 1) * out, in) - 1};
    const Index latest = i + padding, earliest = latest - (size - 1) * dilation;
    if (latest < 0) return {0, -1};
    return {ceil_div(greatest<Index>(earliest, 0), stride), least(latest / stride, out - 1)};
  }
  /// Which element of the window of output `o` input `i` is, or -1 if dilation steps over it.
  CULPRIT_BODY Index tap_at(Index o, Index i) const {
    const Index distance = i - start(o);
    return dilation == 1 ? distance : distance % dilation == 0 ? distance / dilation : -1;
  }
};

/// A pixel, of the output unless it is said otherwise.
struct Spot {
  Index z, y, x;
};

/// The windows of a convolution or a pooling, always on three axes: missing ones have size 1.
struct Windows {
  /// The shapes are the images'. For a convolution, `window.size` is the kernel's.
  Windows(const Dims& in, const Dims& out, const PoolWindow& window);
  Windows(const Dims& in, const Dims& out, const Dims& weight, const ConvGeometry& geometry);

  CULPRIT_BODY Index in_pixels() const { return z.in * y.in * x.in; }
  CULPRIT_BODY Index out_pixels() const { return z.out * y.out * x.out; }
  CULPRIT_BODY Index taps() const { return z.size * y.size * x.size; }
  CULPRIT_BODY Index out_lines() const { return z.out * y.out; }

  /// Calls f(pixel, spot) along one of the output's lines, with the pixel's row-major place in its plane.
  template <class F>
  CULPRIT_BODY void each_spot(Index line, F f) const {
    for (Spot spot{line / y.out, line % y.out, 0}; spot.x < x.out; ++spot.x) f(line * x.out + spot.x, spot);
  }

  /// Calls f(tap, pixel) for each element of a window, in row-major order. The pixel is a place in the
  /// input's plane, or -1 in the padding.
  template <class F>
  CULPRIT_BODY void each_tap(Spot spot, F f) const {
    const Index top = y.start(spot.y), bottom = y.stop(spot.y), left = x.start(spot.x),
                right = x.stop(spot.x);
    Index tap = 0;
    for (Index d = z.start(spot.z), back = z.stop(spot.z); d < back; d += z.dilation) {
      for (Index h = top; h < bottom; h += y.dilation) {
        const bool line_inside = d >= 0 && d < z.in && h >= 0 && h < y.in;
        for (Index w = left; w < right; w += x.dilation) {
          f(tap++, line_inside && w >= 0 && w < x.in ? (d * y.in + h) * x.in + w : -1);
        }
      }
    }
  }

  /// Calls f(tap, place) for each window that spans a pixel of the input, in row-major order. The place is
  /// in the output's plane, and the tap is -1 if dilation steps over the pixel.
  template <class F>
  CULPRIT_BODY void each_window_over(Index pixel, F f) const {
    const Spot at{pixel / x.in / y.in, pixel / x.in % y.in, pixel % x.in};
    const Taps depth = z.over(at.z), height = y.over(at.y), width = x.over(at.x);
    for (Index d = depth.first; d <= depth.last; ++d) {
      for (Index h = height.first; h <= height.last; ++h) {
        const Index plane = z.tap_at(d, at.z), line = y.tap_at(h, at.y);
        for (Index w = width.first; w <= width.last; ++w) {
          const Index column = x.tap_at(w, at.x);
          const bool hit = plane >= 0 && line >= 0 && column >= 0;
          f(hit ? (plane * y.size + line) * x.size + column : -1, (d * y.out + h) * x.out + w);
        }
      }
    }
  }

  /// Calls f(place in the output's plane, pixel) for each window of the given line of the output that has
  /// this tap inside the input.
  template <class F>
  CULPRIT_BODY void each_use_of_tap(Index tap, Index line, F f) const {
    const Index d = z.start(line / y.out) + tap / x.size / y.size * z.dilation;
    const Index h = y.start(line % y.out) + tap / x.size % y.size * y.dilation;
    if (d < 0 || d >= z.in || h < 0 || h >= y.in) return;
    for (Index o = 0, w = x.start(0) + tap % x.size * x.dilation; o < x.out && w < x.in; ++o, w += x.stride) {
      if (w >= 0) f(line * x.out + o, (d * y.in + h) * x.in + w);
    }
  }

  WindowAxis z, y, x;
};

}  // namespace culprit::kernels::portable
