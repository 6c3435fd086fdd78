// Images are staged channels-last, and a team shares the channels. A forward task is a line of the output.
// A backward task that writes through its windows is a whole sample, since they may overlap. On a GPU, max
// pooling instead gives a thread one packet of one pixel.
#pragma once

#include "kernels/portable/packet.h"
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

  Windows windows;
  Index batch, channels;
};

/// Lets a later element of a window take the lead.
template <class T>
CULPRIT_BODY void challenge(T& best, std::int32_t& best_place, T value, std::int32_t place) {
  const bool wins = (value > best) | (value != value);
  best_place = wins ? place : best_place;
  best = wins ? value : best;
}

/// Takes a window two by two, so that the commonest one is a single loop. A tap too many repeats the last.
template <class T>
struct MaxPoolBody {
  PoolShape shape;
  T* out;
  std::int32_t* indices;
  const T* in;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    const Windows& windows = shape.windows;
    const Index sample = task / windows.out_lines(), line = task % windows.out_lines();
    const Taps depth = windows.z.inside(line / windows.y.out),
               height = windows.y.inside(line % windows.y.out);
    for (Index d = depth.first; d <= depth.last; d += windows.z.dilation) {
      for (Index h = height.first; h <= height.last; h += 2 * windows.y.dilation) {
        const Index upper = (d * windows.y.in + h) * windows.x.in;
        const Index lower = (d * windows.y.in + least(h + windows.y.dilation, height.last)) * windows.x.in;
        for (Index x = 0; x < windows.x.out; ++x) {
          const Taps width = windows.x.inside(x);
          for (Index w = width.first; w <= width.last; w += 2 * windows.x.dilation) {
            const Index next = least(w + windows.x.dilation, width.last);
            compare((task * windows.x.out + x) * shape.channels, in + sample * shape.in_size(), upper, lower,
                    w, next, d == depth.first && h == height.first && w == width.first, team);
          }
        }
      }
    }
  }

  template <class Team>
  CULPRIT_BODY void compare(Index offset, const T* image, Index upper, Index lower, Index left, Index right,
                            bool starts, Team& team) const {
    const auto update = [&](auto merges) {
      team.each(shape.channels, [&](Index c) {
        const auto value = [&](Index pixel) { return image[pixel * shape.channels + c]; };
        T best = value(upper + left);
        auto place = static_cast<std::int32_t>(upper + left);
        challenge(best, place, value(upper + right), upper + right);
        challenge(best, place, value(lower + left), lower + left);
        challenge(best, place, value(lower + right), lower + right);
        if (merges) {
          // Squares do not come in row-major order, so of equals the places decide.
          const T known = out[offset + c];
          const std::int32_t known_place = indices[offset + c];
          place = known == best ? least(known_place, place) : place;
          challenge(best, place, known, known_place);
        }
        out[offset + c] = best;
        indices[offset + c] = place;
      });
    };
    starts ? update(std::false_type{}) : update(std::true_type{});
  }
};

/// The packets of a pixel's channels, and of their winners' places. A lone element counts as one.
template <class Stored>
struct PoolPackets {
  static constexpr int kCount = Unpacked<Stored>::kCount;
  using Values = Packet<typename Unpacked<Stored>::Element, kCount>;
  using Places = Packet<std::int32_t, kCount>;
};

template <class Values, class Places>
struct MaxPoolPacket {
  Windows windows;
  Index width;
  Values* out;
  Places* indices;
  const Values* in;

  CULPRIT_BODY void operator()(Index i) const {
    const Index pixel = i / width, line = pixel / windows.x.out, plane = line / windows.y.out;
    const Taps depth = windows.z.inside(plane % windows.z.out),
               height = windows.y.inside(line % windows.y.out),
               across = windows.x.inside(pixel % windows.x.out);
    const Values* image = in + plane / windows.z.out * windows.in_pixels() * width + i % width;
    const Index first = (depth.first * windows.y.in + height.first) * windows.x.in + across.first;
    auto best = widen(image[first * width]);
    auto places = Places::of([&](int) { return first; });
    for (Index d = depth.first; d <= depth.last; d += windows.z.dilation) {
      for (Index h = height.first; h <= height.last; h += windows.y.dilation) {
        for (Index w = across.first; w <= across.last; w += windows.x.dilation) {
          const Index place = (d * windows.y.in + h) * windows.x.in + w;
          const auto values = widen(image[place * width]);
          CULPRIT_UNROLL
          for (int n = 0; n < Unpacked<Values>::kCount; ++n)
            challenge(best.lanes[n], places.lanes[n], values.lanes[n], place);
        }
      }
    }
    out[i] = cast<Values>(best);
    indices[i] = places;
  }
};

template <class Device>
void run(Device& device, const MaxPool& kernel) {
  const PoolShape shape(kernel.in, kernel.out, kernel.window);
  const DType dtype = is_floating(kernel.in.dtype) ? kernel.in.dtype : DType::Float64;
  with_packets<Device>(dtype, shape.channels, [&]<class Stored>(Stored) {
    Staging staging(device.backend());
    const Array out = with_last(kernel.out, 1), in = with_last(kernel.in, 1);
    const Array indices =
        kernel.indices ? with_last(kernel.indices, 1) : staging.scratch(DType::Int32, out.shape);
    if constexpr (ManyThreads<Device>) {
      using Values = typename PoolPackets<Stored>::Values;
      using Places = typename PoolPackets<Stored>::Places;
      constexpr int kCount = Unpacked<Stored>::kCount;
      device.for_each(
          out.numel() / kCount, 256,
          MaxPoolPacket<Values, Places>{shape.windows, shape.channels / kCount, staging.write<Values>(out),
                                        staging.write<Places>(indices), staging.read<Values>(in)});
    } else {
      device.for_each_row(
          shape.lines(), shape.line_cost(),
          MaxPoolBody<Stored>{shape, staging.write<Stored>(out), staging.write<std::int32_t>(indices),
                              staging.read<Stored>(in)});
    }
    staging.finish();
  });
}

/// Takes a sample, and sends each gradient to its winner.
template <class T>
struct MaxPoolBackwardBody {
  PoolShape shape;
  T* grad_in;
  const T* grad_out;
  const std::int32_t* indices;

  template <class Team>
  CULPRIT_BODY void operator()(Index sample, Team& team) const {
    T* sums = grad_in + sample * shape.in_size();
    team.each(shape.in_size(), [&](Index i) { sums[i] = 0; });
    const Index size = shape.windows.out_pixels() * shape.channels;
    for (Index first = sample * size; first < (sample + 1) * size; first += shape.channels) {
      team.each(shape.channels,
                [&](Index c) { sums[indices[first + c] * shape.channels + c] += grad_out[first + c]; });
    }
  }
};

/// A pixel of the input looks for itself among the winners of the windows over it, in the same order.
template <class Values, class Places>
struct MaxPoolBackwardPacket {
  Windows windows;
  Index width;
  Values* grad_in;
  const Values* grad_out;
  const Places* indices;

  CULPRIT_BODY void operator()(Index i) const {
    const Index sample = i / width / windows.in_pixels(), pixel = i / width % windows.in_pixels();
    const Index first = sample * windows.out_pixels() * width + i % width;
    Widened<Values> total{};
    windows.each_window_over(pixel, [&](Index /*tap*/, Index place) {
      const Places winners = indices[first + place * width];
      const auto shares = widen(grad_out[first + place * width]);
      CULPRIT_UNROLL
      for (int n = 0; n < Unpacked<Values>::kCount; ++n)
        total.lanes[n] += winners.lanes[n] == pixel ? shares.lanes[n] : 0;
    });
    grad_in[i] = cast<Values>(total);
  }
};

template <class Device>
void run(Device& device, const MaxPoolBackward& kernel) {
  const PoolShape shape(kernel.grad_in, kernel.grad_out, kernel.window);
  with_packets<Device>(kernel.grad_in.dtype, shape.channels, [&]<class Stored>(Stored) {
    Staging staging(device.backend());
    const Array grad_in = with_last(kernel.grad_in, 1), grad_out = with_last(kernel.grad_out, 1),
                indices = with_last(kernel.indices, 1);
    if constexpr (ManyThreads<Device>) {
      using Values = typename PoolPackets<Stored>::Values;
      using Places = typename PoolPackets<Stored>::Places;
      constexpr int kCount = Unpacked<Stored>::kCount;
      device.for_each(grad_in.numel() / kCount, 256,
                      MaxPoolBackwardPacket<Values, Places>{
                          shape.windows, shape.channels / kCount, staging.write<Values>(grad_in),
                          staging.read<Values>(grad_out), staging.read<Places>(indices)});
    } else {
      device.for_each_row(
          shape.batch, 2 * shape.in_size(),
          MaxPoolBackwardBody<Stored>{shape, staging.write<Stored>(grad_in), staging.read<Stored>(grad_out),
                                      staging.read<std::int32_t>(indices)});
    }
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
  template <class F>
  CULPRIT_BODY void each_share(Index line, F f) const {
    const Windows& windows = shape.windows;
    shape.each_spot(line, [&](Index sample, Index pooled, Spot spot) {
      const Index size = counted(windows.z, spot.z) * counted(windows.y, spot.y) * counted(windows.x, spot.x);
      const T share = T(1) / static_cast<T>(divisor != 0 ? divisor : size);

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
    const Index lines = backward ? shape.windows.out_lines() : 1;
    for (Index line = task * lines; line < (task + 1) * lines; ++line) each_share(line, add);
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
    spread_rows(device, backward ? shape.batch : shape.lines(), shape.channels,
                shape.line_cost() * (backward ? shape.windows.out_lines() : 1),
                AvgPoolBody<T>{shape, staging.write_zeros<T>(with_last(kernel.out, 1)),
                               staging.read<T>(with_last(kernel.in, 1)), kernel.divisor, kernel.count_padding,
                               backward});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
