#pragma once

#include "kernels/portable/folds.h"

namespace culprit::kernels::portable {

template <class T>
struct LayerNormBody {
  T *out, *means, *inverse_stds;
  const T *in, *weight, *bias;
  Index n;
  T eps;
  bool centered;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    const T* x = in + row * n;
    T* y = out + row * n;
    const T mean = centered ? sum(team, n, [&](Index i) { return x[i]; }) / n : 0;
    const T variance = sum(team, n, [&](Index i) { return (x[i] - mean) * (x[i] - mean); }) / n;
    const T inverse_std = 1 / std::sqrt(variance + eps);
    team.each(n, [&](Index i) { y[i] = (x[i] - mean) * inverse_std * weight[i] + bias[i]; });
    if (!team.leads()) return;
    means[row] = mean;
    inverse_stds[row] = inverse_std;
  }
};

template <class Device>
void run(Device& device, const LayerNorm& kernel) {
  const Index rows = kernel.in.shape[0], n = kernel.in.shape[1];
  with_float_type(kernel.in.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    device.for_each_row(
        rows, 3 * n,
        LayerNormBody<T>{staging.write<T>(kernel.out), staging.write<T>(kernel.mean),
                         staging.write<T>(kernel.inverse_std), staging.read<T>(kernel.in),
                         staging.read_or<T>(kernel.weight, n, 1), staging.read_or<T>(kernel.bias, n, 0), n,
                         static_cast<T>(kernel.eps), kernel.centered});
    staging.finish();
  });
}

/// The incoming gradient times the normalised input: a term of the weight's gradient.
template <class T>
struct NormalizedProduct {
  const T *grad_out, *in, *means, *inverse_stds;
  CULPRIT_BODY T operator()(Cell cell) const {
    return grad_out[cell.element] * (in[cell.element] - means[cell.line]) * inverse_stds[cell.line];
  }
};

template <class T>
struct LayerNormBackwardBody {
  NormalizedProduct<T> saved;
  T* grad_in;
  const T* weight;
  Index n;
  bool centered;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    const T *x = saved.in + row * n, *dy = saved.grad_out + row * n;
    const T mean = saved.means[row], inverse_std = saved.inverse_stds[row];
    T* dx = grad_in + row * n;
    const auto incoming = [&](Index i) { return dy[i] * weight[i]; };
    const auto normalized = [&](Index i) { return (x[i] - mean) * inverse_std; };
    const T offset = centered ? sum(team, n, incoming) / n : 0;
    const T slope = sum(team, n, [&](Index i) { return incoming(i) * normalized(i); }) / n;
    team.each(n, [&](Index i) { dx[i] = (incoming(i) - offset - normalized(i) * slope) * inverse_std; });
  }
};

template <class Device>
void run(Device& device, const LayerNormBackward& kernel) {
  const Index rows = kernel.in.shape[0], n = kernel.in.shape[1];
  with_float_type(kernel.in.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const NormalizedProduct<T> saved{staging.read<T>(kernel.grad_out), staging.read<T>(kernel.in),
                                     staging.read<T>(kernel.mean), staging.read<T>(kernel.inverse_std)};
    const Columns columns(device, 1, rows, n, /*join_rows=*/false);
    if (kernel.grad_weight) fold_columns<T, Plus>(device, kernel.grad_weight, columns, saved);
    if (kernel.grad_bias)
      fold_columns<T, Plus>(device, kernel.grad_bias, columns, Elements<T>{saved.grad_out});
    if (!kernel.grad_in) return;
    device.for_each_row(
        rows, 3 * n,
        LayerNormBackwardBody<T>{saved, staging.write<T>(kernel.grad_in),
                                 staging.read_or<T>(kernel.weight, n, 1), n, kernel.centered});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
