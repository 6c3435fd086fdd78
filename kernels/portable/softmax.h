#pragma once

#include "kernels/portable/math.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {

/// What to subtract so that exp cannot overflow. It may miss a NaN, which the exponentials then pass on.
template <class T, class Team>
CULPRIT_BODY T peak_of(const T* values, Index n, Team& team) {
  return team.fold(
      n, -kInfinity<T>, [&](Index i) { return values[i]; }, [](T a, T b) { return greatest(a, b); });
}

/// Stores exp(in - peak), and returns the sum.
template <class T, class Team>
CULPRIT_BODY T exponentiate(T* out, const T* in, T peak, Index n, Team& team) {
  team.each(n, [&](Index i) { out[i] = math::exp(in[i] - peak); });
  return sum(team, n, [&](Index i) { return out[i]; });
}

template <class T, class Team>
CULPRIT_BODY T log_sum_exp(const T* in, T peak, Index n, Team& team) {
  return math::log(sum(team, n, [&](Index i) { return math::exp(in[i] - peak); }));
}

template <class T>
struct SoftmaxBody {
  T* out;
  const T* in;
  Index n;
  bool log, zero_masked_rows;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    T* y = out + row * n;
    const T* x = in + row * n;
    T peak = peak_of(x, n, team);
    const bool masked = zero_masked_rows && peak == -kInfinity<T>;
    if (masked) peak = 0;
    if (log) {
      const T shift = log_sum_exp(x, peak, n, team);
      team.each(n, [&](Index i) { y[i] = x[i] - peak - shift; });
    } else {
      const T total = exponentiate(y, x, peak, n, team);
      const T scale = masked && total == 0 ? 0 : 1 / total;
      team.each(n, [&](Index i) { y[i] *= scale; });
    }
  }
};

template <class Device>
void run(Device& device, const Softmax& kernel) {
  if (kernel.in.numel() == 0) return;
  const Index n = kernel.in.shape[kernel.axis];
  with_float_type(std::max(kernel.in.dtype, kernel.out.dtype), [&]<class T>(T) {
    Staging staging(device.backend());
    device.for_each_row(kernel.in.numel() / n, 4 * n,
                        SoftmaxBody<T>{staging.write<T>(with_last(kernel.out, kernel.axis)),
                                       staging.read<T>(with_last(kernel.in, kernel.axis)), n, kernel.log,
                                       kernel.zero_masked_rows});
    staging.finish();
  });
}

template <class T>
struct SoftmaxBackwardBody {
  T* grad_in;
  const T *grad_out, *out;
  Index n;
  bool log;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    T* dx = grad_in + row * n;
    const T *dy = grad_out + row * n, *y = out + row * n;
    if (log) {
      const T total = sum(team, n, [&](Index i) { return dy[i]; });
      team.each(n, [&](Index i) { dx[i] = dy[i] - math::exp(y[i]) * total; });
    } else {
      const T total = sum(team, n, [&](Index i) { return dy[i] * y[i]; });
      team.each(n, [&](Index i) { dx[i] = y[i] * (dy[i] - total); });
    }
  }
};

template <class Device>
void run(Device& device, const SoftmaxBackward& kernel) {
  if (kernel.out.numel() == 0) return;
  const Index n = kernel.out.shape[kernel.axis];
  with_float_type(kernel.out.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    device.for_each_row(
        kernel.out.numel() / n, 2 * n,
        SoftmaxBackwardBody<T>{staging.write<T>(with_last(kernel.grad_in, kernel.axis)),
                               staging.read<T>(with_last(kernel.grad_out, kernel.axis)),
                               staging.read<T>(with_last(kernel.out, kernel.axis)), n, kernel.log});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
