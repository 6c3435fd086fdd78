// Images are staged channels-last, and a team shares the channels. A forward task is a line of the output.
// A backward task is a whole sample, since its windows may overlap.
#pragma once

#include "kernels/portable/staging.h"
#include "kernels/portable/windows.h"

namespace culprit::kernels::portable {

struct PoolShape {
  PoolShape(const Array& in, const Array& out, const PoolWindow& window)
      : windows(in.shape, out.shape, window), batch(in.shape[0]), channels(in.shape[1]) {}

  /// Calls f(sample's offset in the input, pixel's offset in the output, spot) for a forward task.
  template <class F>
  CULPRIT_BODY void each_spot(Index task, F f) const {
    const Index sample = task / windows.out_lines();
    windows.each_spot(task % windows.out_lines(), [&](Index place, Spot spot) {
      f(sample * in_size(), (sample * windows.out_pixels() + place) * channels, spot);
    });
  }
  CULPRIT_BODY Index in_size() const { return windows.in_pixels() * channels; }
  Index lines() const { return batch * windows.out_lines(); }
  Index line_cost() const { return windows.x.out * windows.taps() * (channels + 16); }

  /// Clears a sample's gradient, each member its own channels.
  template <class T, class Team>
  CULPRIT_BODY void clear(T* sample, Team& team) const {
    for (Index first = 0; first < in_size(); first += channels) {
      team.each(channels, [&](Index c) { sample[first + c] = 0; });
    }
  }

  Windows windows;
  Index batch, channels;
};

template <class T>
struct MaxPoolBody {
  PoolShape shape;
  T* out;
  std::int32_t* indices;
  const T* in;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    shape.each_spot(task, [&](Index sample, Index offset, Spot spot) {
      T* best = out + offset;
      std::int32_t* places = indices + offset;
      bool first = true;
      shape.windows.each_tap(spot, [&](Index, Index pixel) {
        if (pixel < 0) return;
        const T* values = in + sample + pixel * shape.channels;
        const auto place = static_cast<std::int32_t>(pixel);
        if (first) {
          team.each(shape.channels, [&](Index c) { best[c] = values[c], places[c] = place; });
        } else {
          team.each(shape.channels, [&](Index c) { challenge(best[c], places[c], values[c], place); });
        }
        first = false;
      });
      if (first) team.each(shape.channels, [&](Index c) { best[c] = -kInfinity<T>, places[c] = 0; });
    });
  }

  /// Blends bits, since a store under a condition is slow in vector code.
  CULPRIT_BODY static void challenge(T& best, std::int32_t& best_place, T value, std::int32_t place) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
    const std::int32_t wins = -std::int32_t{(value > best) | (value != value)};
    best = bits_as<T>((bits_as<Bits>(value) & wins) | (bits_as<Bits>(best) & ~wins));
    best_place = (place & wins) | (best_place & ~wins);
  }
};

template <class Device>
void run(Device& device, const MaxPool& kernel) {
  const PoolShape shape(kernel.in, kernel.out, kernel.window);
  with_float_type(is_floating(kernel.in.dtype) ? kernel.in.dtype : DType::Float64, [&]<class T>(T) {
    Staging staging(device.backend());
    std::int32_t* indices = kernel.indices ? staging.write<std::int32_t>(with_last(kernel.indices, 1))
                                           : staging.scratch<std::int32_t>(kernel.out.numel());
    device.for_each_row(shape.lines(), shape.line_cost(),
                        MaxPoolBody<T>{shape, staging.write<T>(with_last(kernel.out, 1)), indices,
                                       staging.read<T>(with_last(kernel.in, 1))});
    staging.finish();
  });
}

template <class T>
struct MaxPoolBackwardBody {
  PoolShape shape;
  T* grad_in;
  const T* grad_out;
  const std::int32_t* indices;

  template <class Team>
  CULPRIT_BODY void operator()(Index sample, Team& team) const {
    T* sums = grad_in + sample * shape.in_size();
    shape.clear(sums, team);
    const Index size = shape.windows.out_pixels() * shape.channels;
    for (Index first = sample * size; first < (sample + 1) * size; first += shape.channels) {
      team.each(shape.channels,
                [&](Index c) { sums[indices[first + c] * shape.channels + c] += grad_out[first + c]; });
    }
  }
};

template <class Device>
void run(Device& device, const MaxPoolBackward& kernel) {
  const PoolShape shape(kernel.grad_in, kernel.grad_out, kernel.window);
  with_float_type(kernel.grad_in.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    device.for_each_row(shape.batch, 2 * shape.in_size(),
                        MaxPoolBackwardBody<T>{shape, staging.write<T>(with_last(kernel.grad_in, 1)),
                                               staging.read<T>(with_last(kernel.grad_out, 1)),
                                               staging.read<std::int32_t>(with_last(kernel.indices, 1))});
    staging.finish();
  });
}

template <class T>
struct AvgPoolBody {
  PoolShape shape;
  T* out;
  const T* in;
  Index divisor;
  bool count_padding, backward;

  CULPRIT_BODY Index counted(const WindowAxis& axis, Index o) const {
    const Index margin = count_padding ? axis.padding : 0;
    return least(axis.stop(o), axis.in + margin) - greatest(axis.start(o), -margin);
  }

  /// Calls f(offset in the original, offset in the pooled image, share) for each tap of each window.
  template <class Start, class F>
  CULPRIT_BODY void each_share(Index line, Start start, F f) const {
    const Windows& windows = shape.windows;
    shape.each_spot(line, [&](Index sample, Index pooled, Spot spot) {
      const Index size = counted(windows.z, spot.z) * counted(windows.y, spot.y) * counted(windows.x, spot.x);
      const T share = T(1) / static_cast<T>(divisor != 0 ? divisor : size);
      start(pooled);
      windows.each_tap(spot, [&](Index, Index pixel) {
        if (pixel >= 0) f(sample + pixel * shape.channels, pooled, share);
      });
    });
  }

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    const auto add = [&](Index original, Index pooled, T share) {
      T* to = out + (backward ? original : pooled);
      const T* from = in + (backward ? pooled : original);
      team.each(shape.channels, [&](Index c) { to[c] += share * from[c]; });
    };
    const auto start = [&](Index pooled) {
      team.each(backward ? 0 : shape.channels, [&](Index c) { out[pooled + c] = 0; });
    };
    if (backward) shape.clear(out + task * shape.in_size(), team);
    const Index lines = backward ? shape.windows.out_lines() : 1;
    for (Index line = task * lines; line < (task + 1) * lines; ++line) each_share(line, start, add);
  }
};

template <class Device>
void run(Device& device, const AvgPool& kernel) {
  PoolWindow window = kernel.window;
  window.dilation = {};
  const bool backward = kernel.backward;
  const PoolShape shape(backward ? kernel.out : kernel.in, backward ? kernel.in : kernel.out, window);
  with_float_type(kernel.out.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    device.for_each_row(backward ? shape.batch : shape.lines(),
                        shape.line_cost() * (backward ? shape.windows.out_lines() : 1),
                        AvgPoolBody<T>{shape, staging.write<T>(with_last(kernel.out, 1)),
                                       staging.read<T>(with_last(kernel.in, 1)), kernel.divisor,
                                       kernel.count_padding, backward});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
