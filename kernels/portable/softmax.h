#pragma once

#include "kernels/portable/math.h"
#include "kernels/portable/packet.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {

/// exp(x - peak) and its sum for each row, and from those the softmax or its log. The peak is the row's
/// maximum, so that exp cannot overflow. It may miss a NaN, which the exponentials then pass on.
template <class T, class Log, class Stored = T>
struct SoftmaxBody {
  static constexpr bool kLog = Log::value;
  Stored* out;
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
    Stored* y = out + row * n;
    const T peak = settled(team.fold(
        n, -kInfinity<T>, [&](Index i) { return x[i]; }, [](T a, T b) { return greatest(a, b); }));
    // A GPU computes a term again sooner than it reads one back.
    constexpr bool kStoresTerms = !kLog && OneThread<Team> && std::is_same_v<Stored, T>;
    const auto term_at = [&](Index i) { return kStoresTerms ? widen(y[i]) : term(x[i], peak); };
    if (kStoresTerms) transform(team, n, y, [&](Index i) { return cast<Stored>(term(x[i], peak)); });
    const T by = normalizer(sum(team, n, term_at));
    transform(team, n, y, [&](Index i) { return cast<Stored>(result(kLog ? x[i] : term_at(i), peak, by)); });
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
  const DType dtype = kernel.in.dtype == DType::Float64 ? DType::Float64 : kernel.out.dtype;
  with_stored_float<Device>(dtype, [&]<class Stored>(Stored) {
    using T = Widened<Stored>;
    Staging staging(device.backend());
    Stored* out = staging.write<Stored>(with_last(kernel.out, kernel.axis));
    const T* in = staging.read<T>(with_last(kernel.in, kernel.axis));
    if (kernel.log) {
      Rows::launch(device, rows, SoftmaxBody<T, std::true_type, Stored>{out, in, n, false});
    } else {
      Rows::launch(device, rows,
                   SoftmaxBody<T, std::false_type, Stored>{out, in, n, kernel.zero_masked_rows});
    }
    staging.finish();
  });
}

template <class T, class Stored>
struct SoftmaxBackwardBody {
  Stored* grad_in;
  const T* grad_out;
  const Stored* out;
  Index n;
  bool log;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    Stored* dx = grad_in + row * n;
    const T* dy = grad_out + row * n;
    const Stored* y = out + row * n;
    if (log) {
      const T total = sum(team, n, [&](Index i) { return dy[i]; });
      transform_or_twice(team, n, dx,
                         [&](Index i) { return cast<Stored>(dy[i] - math::exp(widen(y[i])) * total); });
    } else {
      const T total = sum(team, n, [&](Index i) { return dy[i] * widen(y[i]); });
      transform(team, n, dx, [&](Index i) { return cast<Stored>(widen(y[i]) * (dy[i] - total)); });
    }
  }
};

template <class Device>
void run(Device& device, const SoftmaxBackward& kernel) {
  if (kernel.out.numel() == 0) return;
  const Index n = kernel.out.shape[kernel.axis];
  const DType dtype = kernel.grad_in.dtype == kernel.out.dtype ? kernel.out.dtype
                                                               : std::max(kernel.out.dtype, DType::Float32);
  with_stored_float<Device>(dtype, [&]<class Stored>(Stored) {
    using T = Widened<Stored>;
    Staging staging(device.backend());
    device.for_each_row(kernel.out.numel() / n, 2 * n,
                        SoftmaxBackwardBody<T, Stored>{
                            staging.write<Stored>(with_last(kernel.grad_in, kernel.axis)),
                            staging.read<T>(with_last(kernel.grad_out, kernel.axis)),
                            staging.read<Stored>(with_last(kernel.out, kernel.axis)), n, kernel.log});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
