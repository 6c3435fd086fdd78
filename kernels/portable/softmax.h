#pragma once

#include "kernels/portable/math.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {

/// The heart of softmax and cross-entropy: exp(x - peak) and its sum, for each row. The peak is the row's
/// maximum, so that exp cannot overflow. It may miss a NaN, which the exponentials then pass on.
template <class T, class Exp>
struct Exponentials {
  const T* in;
  Index n;
  T* out;           ///< Gets the softmax. If null, the two below are written instead.
  const T* scales;  ///< Optional: a factor for each row of `out`.
  T *peaks, *totals;
  bool zero_masked_rows;

  CULPRIT_BODY T settled(T peak) const { return zero_masked_rows & (peak == -kInfinity<T>) ? 0 : peak; }
  CULPRIT_BODY T factor(T scale, T total) const { return total == 0 ? 0 : scale / total; }

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    const T* x = in + row * n;
    const T peak = settled(team.fold(
        n, -kInfinity<T>, [&](Index i) { return x[i]; }, [](T a, T b) { return greatest(a, b); }));
    const auto term = [&](Index i) { return Exp{}(x[i] - peak); };
    if (out) {
      T* y = out + row * n;
      team.each(n, [&](Index i) { y[i] = term(i); });
      const T by = factor(scales ? scales[row] : 1, sum(team, n, [&](Index i) { return y[i]; }));
      return team.each(n, [&](Index i) { y[i] *= by; });
    }
    const T total = sum(team, n, term);
    if (team.leads()) peaks[row] = peak, totals[row] = total;
  }
};

struct FullExp {
  template <class T>
  CULPRIT_BODY T operator()(T x) const {
    return math::exp(x);
  }
};

struct FlushedExp {
  template <class T>
  CULPRIT_BODY T operator()(T x) const {
    return math::flushed_exp(x);
  }
};

/// Runs Exponentials with a team on each row. A device may have a better way for short rows.
struct RowByRow {
  template <class Device, class Body>
  static void launch(Device& device, Index rows, const Body& body) {
    device.for_each_row(rows, 4 * body.n, body);
  }
};

/// A row's log-probabilities are x - peak - log_total.
template <class T>
struct Normalizers {
  const T *peaks, *log_totals;
};

template <class Rows, class T, class Device>
Normalizers<T> normalizers_of(Device& device, Staging& staging, const T* in, Index rows, Index n) {
  T *peaks = staging.scratch<T>(2 * rows), *totals = peaks + rows;
  Rows::launch(device, rows, Exponentials<T, FlushedExp>{in, n, nullptr, nullptr, peaks, totals});
  device.backend().launch(Map{MapOp::Log, array_of(totals, {rows}), array_of(totals, {rows})});
  return {peaks, totals};
}

template <class T>
struct LogSoftmaxBody {
  T* out;
  const T* in;
  Normalizers<T> normalizers;
  Index n;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    const T peak = normalizers.peaks[row], log_total = normalizers.log_totals[row];
    team.each(n, [&](Index i) { out[row * n + i] = in[row * n + i] - peak - log_total; });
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
      device.for_each_row(rows, n,
                          LogSoftmaxBody<T>{out, in, normalizers_of<Rows>(device, staging, in, rows, n), n});
    } else {
      Rows::launch(device, rows,
                   Exponentials<T, FullExp>{in, n, out, nullptr, nullptr, nullptr, kernel.zero_masked_rows});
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
