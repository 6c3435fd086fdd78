// The plain convolution: the reference for the fast ones, and the path for float64. Everything is staged
// channels-last, and a team shares the channels of a group.
#pragma once

#include "kernels/portable/spread.h"
#include "kernels/portable/staging.h"
#include "kernels/portable/windows.h"

namespace culprit::kernels::portable {

/// grad_bias = the sum of grad_out over all but its channels, if it is wanted.
void reduce_to_bias(Backend& backend, const ConvBackwardWeights& kernel);

/// Finds, for one output channel and one tap, the input channels and the weights that meet.
struct ConvShape {
  ConvShape(const Array& in, const Array& out, const Array& weight, const ConvGeometry& geometry);

  CULPRIT_BODY Index in_offset(Index sample, Index pixel, Index channel) const {
    return (sample * windows.in_pixels() + pixel) * in_channels + channel / group_outputs * group_inputs;
  }
  CULPRIT_BODY Index out_offset(Index sample, Index pixel, Index channel) const {
    return (sample * windows.out_pixels() + pixel) * out_channels + channel;
  }
  CULPRIT_BODY Index weight_offset(Index channel, Index tap) const {
    return (channel * windows.taps() + tap) * group_inputs;
  }

  Windows windows;
  Index batch, in_channels, out_channels, groups, group_inputs, group_outputs;
};

/// A task is `spots` pixels, a whole line or just one, of one output channel.
template <class T>
struct ConvBody {
  ConvShape shape;
  T* out;
  const T *in, *weight, *bias;
  Index spots;

  CULPRIT_BODY void operator()(Index task) const {
    const Windows& windows = shape.windows;
    const Index channel = task % shape.out_channels, first = task / shape.out_channels * spots;
    const Index sample = first / windows.out_pixels(), place = first % windows.out_pixels();
    const Index line = place / windows.x.out;
    const T *group = in + shape.in_offset(sample, 0, channel),
            *filter = weight + shape.weight_offset(channel, 0);
    Spot spot{line / windows.y.out, line % windows.y.out, place % windows.x.out};
    for (const Index end = spot.x + spots; spot.x < end; ++spot.x) {
      T total = bias ? bias[channel] : 0;
      windows.each_tap(spot, [&](Index tap, Index pixel) {
        if (pixel < 0) return;
        const T *inputs = group + pixel * shape.in_channels, *weights = filter + tap * shape.group_inputs;
        for (Index i = 0; i < shape.group_inputs; ++i) total += inputs[i] * weights[i];
      });
      out[shape.out_offset(sample, line * windows.x.out + spot.x, channel)] = total;
    }
  }
};

template <class Device>
void run(Device& device, const Conv& kernel) {
  if (kernel.out.numel() == 0) return;
  const ConvShape shape(kernel.in, kernel.out, kernel.weight, kernel.geometry);
  const Index spots = ManyThreads<Device> ? 1 : shape.windows.x.out;
  with_float_type(kernel.out.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    device.for_each(
        kernel.out.numel() / spots, spots * shape.windows.taps() * (shape.group_inputs + 8),
        ConvBody<T>{shape, staging.write<T>(with_last(kernel.out, 1)),
                    staging.read<T>(with_last(kernel.in, 1)), staging.read<T>(with_last(kernel.weight, 1)),
                    staging.read<T>(kernel.bias), spots});
    staging.finish();
  });
}

/// A task is some groups, all or just one, of a pixel of the input.
template <class T>
struct ConvInputGradientBody {
  ConvShape shape;
  T* grad_in;
  const T *grad_out, *weight;
  Index groups;  ///< Of one task.

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    const Index n = shape.group_inputs, first_group = task * groups % shape.groups;
    const Index image_pixel = task * groups / shape.groups, sample = image_pixel / shape.windows.in_pixels();
    shape.windows.each_window_over(image_pixel % shape.windows.in_pixels(), [&](Index tap, Index place) {
      if (tap < 0) return;
      for (Index group = first_group; group < first_group + groups; ++group) {
        accumulate(team, grad_in + (image_pixel * shape.groups + group) * n, n, [&](auto step) {
          for (Index c = group * shape.group_outputs; c < (group + 1) * shape.group_outputs; ++c) {
            const T factor = grad_out[shape.out_offset(sample, place, c)];
            const T* weights = weight + shape.weight_offset(c, tap);
            step(n, [&](T total, Index i) { return total + factor * weights[i]; });
          }
        });
      }
    });
  }
};

template <class Device>
void run(Device& device, const ConvBackwardData& kernel) {
  const ConvShape shape(kernel.grad_in, kernel.grad_out, kernel.weight, kernel.geometry);
  const Index groups = ManyThreads<Device> ? 1 : shape.groups;
  with_float_type(kernel.grad_in.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const Array sums = staging.output(with_last(kernel.grad_in, 1), kDType<T>);
    device.backend().launch(kernel.bias ? Kernel(Copy{sums, broadcast(kernel.bias, sums.shape)})
                                        : Fill{sums, 0});
    spread_rows(device, shape.batch * shape.windows.in_pixels() * shape.groups / groups, shape.group_inputs,
                groups * shape.group_outputs * shape.windows.taps() * (shape.group_inputs + 8),
                ConvInputGradientBody<T>{shape, static_cast<T*>(sums.data),
                                         staging.read<T>(with_last(kernel.grad_out, 1)),
                                         staging.read<T>(with_last(kernel.weight, 1)), groups});
    staging.finish();
  });
}

/// A task is one tap of one output channel, over a piece of the batch's lines. Each piece has its own sums.
template <class T>
struct ConvWeightGradientBody {
  ConvShape shape;
  T* sums;
  const T *grad_out, *in;
  Index pieces;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    const Windows& windows = shape.windows;
    const Index n = shape.group_inputs, tap = task % windows.taps();
    const Index channel = task / windows.taps() % shape.out_channels;
    const Index piece = task / windows.taps() / shape.out_channels, lines = shape.batch * windows.out_lines();
    const T* group = in + shape.in_offset(0, 0, channel);
    accumulate(team, sums + task * n, n, [&](auto step) {
      for (Index line = piece * lines / pieces, end = (piece + 1) * lines / pieces; line < end; ++line) {
        const Index sample = line / windows.out_lines();
        windows.each_use_of_tap(tap, line % windows.out_lines(), [&](Index place, Index pixel) {
          const T factor = grad_out[shape.out_offset(sample, place, channel)];
          const T* inputs = group + (sample * windows.in_pixels() + pixel) * shape.in_channels;
          step(n, [&](T total, Index i) { return total + factor * inputs[i]; });
        });
      }
    });
  }
};

template <class Device>
void run(Device& device, const ConvBackwardWeights& kernel) {
  const ConvShape shape(kernel.in, kernel.grad_out, kernel.grad_weight, kernel.geometry);
  const Index size = kernel.grad_weight.numel(), lines = shape.batch * shape.windows.out_lines();
  const Index pieces = pieces_for<Device>(size, lines, 1);
  with_float_type(kernel.grad_weight.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    T* gradient = staging.write<T>(with_last(kernel.grad_weight, 1));
    T* sums = pieces > 1 ? staging.scratch<T>(pieces * size) : gradient;
    const Array by_piece = array_of(sums, {pieces, size});
    device.backend().launch(Fill{by_piece, 0});
    spread_rows(device, pieces * shape.out_channels * shape.windows.taps(), shape.group_inputs,
                lines / pieces * shape.windows.x.out * (shape.group_inputs + 8),
                ConvWeightGradientBody<T>{shape, sums, staging.read<T>(with_last(kernel.grad_out, 1)),
                                          staging.read<T>(with_last(kernel.in, 1)), pieces});
    if (pieces > 1) device.backend().launch(Reduce{ReduceOp::Sum, array_of(gradient, {1, size}), by_piece});
    staging.finish();
  });
  reduce_to_bias(device.backend(), kernel);
}

}  // namespace culprit::kernels::portable
