#pragma once

#include "kernels/portable/columns.h"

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
    transform(team, n, y, [&](Index i) { return (x[i] - mean) * inverse_std * weight[i] + bias[i]; });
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
template <class Stored>
struct NormalizedProduct {
  const Stored *grad_out, *in;
  const typename Unpacked<Stored>::Number *means, *inverse_stds;
  CULPRIT_BODY Widened<Stored> operator()(Cell cell) const {
    return widen(grad_out[cell.element]) * (widen(in[cell.element]) - means[cell.line]) *
           inverse_stds[cell.line];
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
    transform(team, n, dx,
              [&](Index i) { return (incoming(i) - offset - normalized(i) * slope) * inverse_std; });
  }
};

template <class Device>
void run(Device& device, const LayerNormBackward& kernel) {
  const Index rows = kernel.in.shape[0], n = kernel.in.shape[1];
  with_packets<Device>(std::max(kernel.in.dtype, DType::Float32), n, [&]<class Stored>(Stored) {
    using T = typename Unpacked<Stored>::Number;
    using Value = Widened<Stored>;
    ColumnWork<Value, Device> work(device, rows, n, /*join_rows=*/false);
    Staging& staging = work;
    const NormalizedProduct<Value> term{staging.read<Value>(kernel.grad_out), staging.read<Value>(kernel.in),
                                        staging.read<T>(kernel.mean), staging.read<T>(kernel.inverse_std)};
    if (kernel.grad_weight) work.sum(kernel.grad_weight, term);
    if (kernel.grad_bias) work.sum(kernel.grad_bias, Elements<Value>{term.grad_out});
    if (!kernel.grad_in) return;
    const NormalizedProduct<T> saved{reinterpret_cast<const T*>(term.grad_out),
                                     reinterpret_cast<const T*>(term.in), term.means, term.inverse_stds};
    device.for_each_row(
        rows, 3 * n,
        LayerNormBackwardBody<T>{saved, staging.write<T>(kernel.grad_in),
                                 staging.read_or<T>(kernel.weight, n, 1), n, kernel.centered});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
