// The input is staged channels-last, as a matrix with a column for each channel.
#pragma once

#include "kernels/portable/folds.h"

namespace culprit::kernels::portable {

/// A Staging that also knows the matrix's shape.
struct ChannelStaging : Staging {
  template <class Device>
  ChannelStaging(Device& device, const Array& in)
      : Staging(device.backend()),
        channels(in.shape[1]),
        rows(in.numel() / greatest<Index>(channels, 1)),
        columns(device, 1, rows, channels) {}

  template <class T>
  Array vector(const T* values) const {
    return array_of(values, {channels});
  }
  template <class T>
  const T* tiled(const T* values) {
    return columns.tiled<T>(*this, vector(values));
  }

  Index channels, rows;
  Columns columns;
};

/// (x - mean) times another array.
template <class T>
struct CenteredProduct {
  const T *in, *mean, *other;
  CULPRIT_BODY T operator()(Cell cell) const {
    return (in[cell.element] - mean[cell.column]) * other[cell.element];
  }
};

template <class T>
struct CenteredSquare {
  const T *in, *mean;
  CULPRIT_BODY T operator()(Cell cell) const {
    const T centered = in[cell.element] - mean[cell.column];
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

template <class T>
struct BatchNormBody {
  Columns columns;
  T* out;
  const T *in, *mean, *scale, *bias;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    columns.each(task, team, [&](Cell cell) {
      out[cell.element] = (in[cell.element] - mean[cell.column]) * scale[cell.column] + bias[cell.column];
    });
  }
};

template <class Device>
void run(Device& device, const BatchNorm& kernel) {
  if (kernel.in.shape[1] == 0) return;
  with_float_type(kernel.in.dtype, [&]<class T>(T) {
    ChannelStaging staging(device, kernel.in);
    const Columns& columns = staging.columns;
    const Index channels = staging.channels, rows = staging.rows;
    const T* in = staging.read<T>(with_last(kernel.in, 1));
    T *mean = staging.write<T>(kernel.mean), *inverse_std = staging.write<T>(kernel.inverse_std);
    T* scale = staging.scratch<T>(channels);
    const bool training = kernel.training && rows > 0;
    if (training) {
      fold_columns<T, Plus>(device, staging.vector(mean), columns, Elements<T>{in}, rows);
      fold_columns<T, Plus>(device, staging.vector(inverse_std), columns,
                            CenteredSquare<T>{in, staging.tiled(mean)}, rows);
    }
    device.for_each(
        channels, 32,
        ChannelStatistics<T>{mean, inverse_std, scale, kernel.weight, kernel.running_mean, kernel.running_var,
                             static_cast<T>(kernel.momentum), static_cast<T>(kernel.eps),
                             static_cast<T>(rows / (rows - 1.)), training});
    columns.launch(device, BatchNormBody<T>{columns, staging.write<T>(with_last(kernel.out, 1)), in,
                                            staging.tiled(mean), staging.tiled(scale),
                                            staging.tiled(staging.read_or<T>(kernel.bias, channels, 0))});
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

template <class T>
struct BatchNormBackwardBody {
  Columns columns;
  T* grad_in;
  const T *grad_out, *in, *mean, *offset, *slope, *scale;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    columns.each(task, team, [&](Cell cell) {
      const Index i = cell.element, c = cell.column;
      grad_in[i] = (grad_out[i] - offset[c] - (in[i] - mean[c]) * slope[c]) * scale[c];
    });
  }
};

template <class Device>
void run(Device& device, const BatchNormBackward& kernel) {
  if (kernel.in.shape[1] == 0) return;
  with_float_type(kernel.in.dtype, [&]<class T>(T) {
    ChannelStaging staging(device, kernel.in);
    const Columns& columns = staging.columns;
    const Index channels = staging.channels, rows = staging.rows;
    const Array grad_out = staging.input(with_last(kernel.grad_out, 1), kDType<T>);
    const T *g = static_cast<const T*>(grad_out.data), *in = staging.read<T>(with_last(kernel.in, 1));
    const T* mean = columns.tiled<T>(staging, kernel.mean);
    T *offset = staging.scratch<T>(3 * channels), *slope = offset + channels, *scale = slope + channels;
    fold_columns<T, Plus>(device, staging.vector(offset), columns, Elements<T>{g});
    fold_columns<T, Plus>(device, staging.vector(slope), columns, CenteredProduct<T>{in, mean, g});
    device.for_each(
        channels, 32,
        ChannelGradients<T>{offset, slope, scale, kernel.grad_weight, kernel.grad_bias, kernel.weight,
                            staging.read<T>(kernel.inverse_std), static_cast<T>(rows)});
    if (!kernel.grad_in) return;
    const Array grad_in = with_last(kernel.grad_in, 1);
    if (!kernel.training)
      return device.backend().launch(Map{MapOp::Mul, grad_in, grad_out, staging.vector(scale)});
    columns.launch(
        device, BatchNormBackwardBody<T>{columns, staging.write<T>(grad_in), g, in, mean,
                                         staging.tiled(offset), staging.tiled(slope), staging.tiled(scale)});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
