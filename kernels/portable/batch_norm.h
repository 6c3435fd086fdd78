// The input is staged channels-last, as a matrix with a column for each channel.
#pragma once

#include "kernels/portable/columns.h"

namespace culprit::kernels::portable {

/// (x - mean) times another array.
template <class Stored>
struct CenteredProduct {
  const Stored *in, *other;
  const Widened<Stored>* mean;
  CULPRIT_BODY Widened<Stored> operator()(Cell cell) const {
    return (widen(in[cell.element]) - mean[cell.column]) * widen(other[cell.element]);
  }
};

template <class Stored>
struct CenteredSquare {
  const Stored* in;
  const Widened<Stored>* mean;
  CULPRIT_BODY Widened<Stored> operator()(Cell cell) const {
    const auto centered = widen(in[cell.element]) - mean[cell.column];
    return centered * centered;
  }
};

/// Settles one channel's statistics. In training `mean` and `inverse_std` come in as mean and variance.
template <class T>
struct ChannelStatistics {
  T *mean, *inverse_std, *scale;
  View weight, running_mean, running_var;
  T momentum, eps, unbiasing;
  bool training;

  CULPRIT_BODY void operator()(Index c) const {
    const T old_mean = running_mean.get_or(c, T(0)), old_variance = running_var.get_or(c, T(1));
    if (training) {
      running_mean.set(c, (1 - momentum) * old_mean + momentum * mean[c]);
      running_var.set(c, (1 - momentum) * old_variance + momentum * inverse_std[c] * unbiasing);
    } else {
      mean[c] = old_mean;
    }
    inverse_std[c] = 1 / std::sqrt((training ? inverse_std[c] : old_variance) + eps);
    scale[c] = inverse_std[c] * weight.get_or(c, T(1));
  }
};

template <class Stored>
struct BatchNormTerm {
  const Stored* in;
  const Widened<Stored>*mean, *scale, *bias;
  CULPRIT_BODY Widened<Stored> operator()(Cell cell) const {
    return (widen(in[cell.element]) - mean[cell.column]) * scale[cell.column] + bias[cell.column];
  }
};

template <class Device>
void run(Device& device, const BatchNorm& kernel) {
  const Index channels = kernel.in.shape[1];
  if (channels == 0) return;
  const Index rows = kernel.in.numel() / channels;
  with_packets<Device>(kernel.in.dtype, channels, [&]<class Stored>(Stored) {
    using T = typename Unpacked<Stored>::Number;
    ColumnWork<Stored, Device> work(device, rows, channels);
    Staging& staging = work;
    const Stored* in = staging.read<Stored>(with_last(kernel.in, 1));
    T *mean = staging.write<T>(kernel.mean), *inverse_std = staging.write<T>(kernel.inverse_std);
    T* scale = staging.scratch<T>(channels);
    const ChannelStatistics<T> statistics{mean,
                                          inverse_std,
                                          scale,
                                          kernel.weight,
                                          kernel.running_mean,
                                          kernel.running_var,
                                          static_cast<T>(kernel.momentum),
                                          static_cast<T>(kernel.eps),
                                          static_cast<T>(rows / (rows - 1.)),
                                          kernel.training && rows > 0};
    if (statistics.training) {
      work.sum(array_of(mean, {channels}), Elements<Stored>{in}, rows);
      work.sum(array_of(inverse_std, {channels}), CenteredSquare<Stored>{in, work.by_column(mean)}, rows,
               statistics);
    } else {
      device.for_each(channels, 32, statistics);
    }
    work.map(with_last(kernel.out, 1),
             BatchNormTerm<Stored>{in, work.by_column(mean), work.by_column(scale),
                                   work.by_column(staging.read_or<T>(kernel.bias, channels, 0))});
    staging.finish();
  });
}

/// Turns one channel's sums of g and of g * (x - mean) into its parameters' gradients, and into the
/// `offset` and `slope` that the input's gradient takes from g.
template <class T>
struct ChannelGradients {
  T *offset, *slope, *scale;
  View grad_weight, grad_bias, weight;
  const T* inverse_std;
  T rows;

  CULPRIT_BODY void operator()(Index c) const {
    grad_bias.set(c, offset[c]);
    grad_weight.set(c, slope[c] * inverse_std[c]);
    offset[c] /= rows;
    slope[c] = slope[c] * inverse_std[c] * inverse_std[c] / rows;
    scale[c] = inverse_std[c] * weight.get_or(c, T(1));
  }
};

template <class Stored>
struct BatchNormBackwardTerm {
  const Stored *grad_out, *in;
  const Widened<Stored>*mean, *offset, *slope, *scale;
  CULPRIT_BODY Widened<Stored> operator()(Cell cell) const {
    const Index i = cell.element, c = cell.column;
    return (widen(grad_out[i]) - offset[c] - (widen(in[i]) - mean[c]) * slope[c]) * scale[c];
  }
};

/// In eval mode the input's gradient needs no sums, and so no other layout.
inline void scale_gradient(Backend& backend, const BatchNormBackward& kernel) {
  Staging staging(backend);
  const Array scale = staging.scratch(kernel.inverse_std.dtype, kernel.inverse_std.shape);
  backend.launch(
      Map{MapOp::Mul, scale, kernel.inverse_std, kernel.weight ? Operand(kernel.weight) : Operand(1.)});
  backend.launch(Map{MapOp::Mul, with_last(kernel.grad_in, 1), with_last(kernel.grad_out, 1), scale});
}

template <class Device>
void run(Device& device, const BatchNormBackward& kernel) {
  const Index channels = kernel.in.shape[1];
  if (channels == 0) return;
  if (!kernel.training && kernel.grad_in) {
    BatchNormBackward parameters = kernel;
    parameters.grad_in = {};
    if (kernel.grad_weight || kernel.grad_bias) run(device, parameters);
    return scale_gradient(device.backend(), kernel);
  }
  const Index rows = kernel.in.numel() / channels;
  with_packets<Device>(kernel.in.dtype, channels, [&]<class Stored>(Stored) {
    using T = typename Unpacked<Stored>::Number;
    ColumnWork<Stored, Device> work(device, rows, channels);
    Staging& staging = work;
    const Stored *g = staging.read<Stored>(with_last(kernel.grad_out, 1)),
                 *in = staging.read<Stored>(with_last(kernel.in, 1));
    const auto* mean = work.by_column(kernel.mean);
    T *offset = staging.scratch<T>(3 * channels), *slope = offset + channels, *scale = slope + channels;
    work.sum(array_of(offset, {channels}), Elements<Stored>{g});
    work.sum(array_of(slope, {channels}), CenteredProduct<Stored>{in, g, mean}, 1,
             ChannelGradients<T>{offset, slope, scale, kernel.grad_weight, kernel.grad_bias, kernel.weight,
                                 staging.read<T>(kernel.inverse_std), static_cast<T>(rows)});
    if (!kernel.grad_in) return;
    work.map(with_last(kernel.grad_in, 1),
             BatchNormBackwardTerm<Stored>{g, in, mean, work.by_column(offset), work.by_column(slope),
                                           work.by_column(scale)});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
