// The plain convolution: the reference for the fast ones, and the path for float64. Everything is staged
// channels-last, and a team shares the channels of a group.
#pragma once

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
  Index line_cost() const { return windows.x.out * windows.taps() * (group_inputs + 8); }

  Windows windows;
  Index batch, in_channels, out_channels, group_inputs, group_outputs;
};

/// One line of one output channel.
template <class T>
struct ConvBody {
  ConvShape shape;
  T* out;
  const T *in, *weight, *bias;

  CULPRIT_BODY void operator()(Index task) const {
    const Index channel = task % shape.out_channels, line = task / shape.out_channels;
    const Index sample = line / shape.windows.out_lines();
    shape.windows.each_spot(line % shape.windows.out_lines(), [&](Index place, Spot spot) {
      T total = bias ? bias[channel] : 0;
      shape.windows.each_tap(spot, [&](Index tap, Index pixel) {
        if (pixel < 0) return;
        const T* inputs = in + shape.in_offset(sample, pixel, channel);
        const T* weights = weight + shape.weight_offset(channel, tap);
        for (Index i = 0; i < shape.group_inputs; ++i) total += inputs[i] * weights[i];
      });
      out[shape.out_offset(sample, place, channel)] = total;
    });
  }
};

template <class Device>
void run(Device& device, const Conv& kernel) {
  const ConvShape shape(kernel.in, kernel.out, kernel.weight, kernel.geometry);
  with_float_type(kernel.out.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    device.for_each(shape.batch * shape.windows.out_lines() * shape.out_channels, shape.line_cost(),
                    ConvBody<T>{shape, staging.write<T>(with_last(kernel.out, 1)),
                                staging.read<T>(with_last(kernel.in, 1)),
                                staging.read<T>(with_last(kernel.weight, 1)), staging.read<T>(kernel.bias)});
    staging.finish();
  });
}

/// Adds grad_out times one operand to the gradient of the other: for the input a task is a sample, and
/// for the weight an output channel.
template <class T>
struct ConvGradientBody {
  ConvShape shape;
  T* gradient;
  const T *grad_out, *other;
  bool for_input;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    for (Index n = 0; n < (for_input ? shape.out_channels : shape.batch); ++n) {
      for (Index line = 0; line < shape.windows.out_lines(); ++line) {
        for_input ? add_line(task, n, line, team) : add_line(n, task, line, team);
      }
    }
  }

  template <class Team>
  CULPRIT_BODY void add_line(Index sample, Index channel, Index line, Team& team) const {
    shape.windows.each_spot(line, [&](Index place, Spot spot) {
      const T factor = grad_out[shape.out_offset(sample, place, channel)];
      shape.windows.each_tap(spot, [&](Index tap, Index pixel) {
        if (pixel < 0) return;
        const Index input = shape.in_offset(sample, pixel, channel),
                    weight = shape.weight_offset(channel, tap);
        T* to = gradient + (for_input ? input : weight);
        const T* from = other + (for_input ? weight : input);
        team.each(shape.group_inputs, [&](Index i) { to[i] += factor * from[i]; });
      });
    });
  }
};

template <class Device>
void run_conv_gradient(Device& device, const ConvShape& shape, const Array& gradient, const Array& start,
                       const Array& grad_out, const Array& other, bool for_input) {
  with_float_type(gradient.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const Array sums = staging.output(with_last(gradient, 1), kDType<T>);
    device.backend().launch(start ? Kernel(Copy{sums, broadcast(start, sums.shape)}) : Fill{sums, 0});
    const Index tasks = for_input ? shape.batch : shape.out_channels;
    device.for_each_row(
        tasks, shape.line_cost() * shape.windows.out_lines(),
        ConvGradientBody<T>{shape, static_cast<T*>(sums.data), staging.read<T>(with_last(grad_out, 1)),
                            staging.read<T>(with_last(other, 1)), for_input});
    staging.finish();
  });
}

template <class Device>
void run(Device& device, const ConvBackwardData& kernel) {
  const ConvShape shape(kernel.grad_in, kernel.grad_out, kernel.weight, kernel.geometry);
  run_conv_gradient(device, shape, kernel.grad_in, kernel.bias, kernel.grad_out, kernel.weight, true);
}

template <class Device>
void run(Device& device, const ConvBackwardWeights& kernel) {
  const ConvShape shape(kernel.in, kernel.grad_out, kernel.grad_weight, kernel.geometry);
  run_conv_gradient(device, shape, kernel.grad_weight, {}, kernel.grad_out, kernel.in, false);
  reduce_to_bias(device.backend(), kernel);
}

}  // namespace culprit::kernels::portable
