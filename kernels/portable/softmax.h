#pragma once

#include "kernels/portable/math.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {

/// exp(x - peak) and its sum for each row, and from those the softmax or its log. The peak is the row's
/// maximum, so that exp cannot overflow. It may miss a NaN, which the exponentials then pass on.
template <class T, class Log>
struct SoftmaxBody {
  static constexpr bool kLog = Log::value;
  T* out;
  const T* in;
  Index n;
  bool zero_masked_rows;

  CULPRIT_BODY T settled(T peak) const { return zero_masked_rows & (peak == -kInfinity<T>) ? 0 : peak; }
  CULPRIT_BODY static T term(T x, T peak) { return kLog ? math::flushed_exp(x - peak) : math::exp(x - peak); }
  CULPRIT_BODY static T normalizer(T total) { return kLog ? math::log(total) : total == 0 ? 0 : 1 / total; }
  /// `kept` is the input for the log, and otherwise its term.
  CULPRIT_BODY static T result(T kept, T peak, T normalizer) {
    return kLog ? kept - peak - normalizer : kept * normalizer;
  }

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    const T* x = in + row * n;
    T* y = out + row * n;
    const T peak = settled(team.fold(
        n, -kInfinity<T>, [&](Index i) { return x[i]; }, [](T a, T b) { return greatest(a, b); }));
    if (!kLog) team.each(n, [&](Index i) { y[i] = term(x[i], peak); });
    const T by = normalizer(sum(team, n, [&](Index i) { return kLog ? term(x[i], peak) : y[i]; }));
    team.each(n, [&](Index i) { y[i] = result(kLog ? x[i] : y[i], peak, by); });
  }
};

/// Runs a SoftmaxBody with a team on each row. A device may have a better way for short rows.
struct RowByRow {
  template <class Device, class Body>
  static void launch(Device& device, Index rows, const Body& body) {
    device.for_each_row(rows, 4 * body.n, body);
  }
};

template <class Rows = RowByRow, class Device>
void run(Device& device, const Softmax& kernel) {
  if (kernel.in.numel() == 0) return;
  const Index n = kernel.in.shape[kernel.axis], rows = kernel.in.numel() / n;
  with_float_type(std::max(kernel.in.dtype, kernel.out.dtype), [&]<class T>(T) {
    Staging staging(device.backend());
    T* out = staging.write<T>(with_last(kernel.out, kernel.axis));
    const T* in = staging.read<T>(with_last(kernel.in, kernel.axis));
    if (kernel.log) {
      Rows::launch(device, rows, SoftmaxBody<T, std::true_type>{out, in, n, false});
    } else {
      Rows::launch(device, rows, SoftmaxBody<T, std::false_type>{out, in, n, kernel.zero_masked_rows});
    }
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
      each_or_twice(team, n, [&](Index i) { dx[i] = dy[i] - math::exp(y[i]) * total; });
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
