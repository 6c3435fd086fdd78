// The plain matrix product: the reference for the fast ones, and the path for integers.
#pragma once

#include "kernels/portable/folds.h"

namespace culprit::kernels::portable {

/// With the leading axes of `a` and `b`, and all of `addend`, broadcast.
MatMul normalized(const MatMul& matmul);

/// One row of the result.
template <class T>
struct MatMulBody {
  T* out;
  View a, b_matrices, addend;
  Index m, n, k;
  T alpha, beta;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    T* sums = out + row * n;
    const T* b = b_matrices.address<T>(row / m);
    team.each(n, [&](Index j) { sums[j] = 0; });
    for (Index p = 0; p < k; ++p) {
      const T factor = a.get<T>(row * k + p);
      team.each(n, [&](Index j) { sums[j] += Ring<T>(factor) * b[p * n + j]; });
    }
    team.each(n, [&](Index j) {
      sums[j] = Ring<T>(alpha) * sums[j] + (addend ? Ring<T>(beta) * addend.get<T>(row * n + j) : 0);
    });
  }
};

template <class Device>
void run(Device& device, const MatMul& kernel) {
  if (kernel.out.numel() == 0) return;
  with_number_type(kernel.out.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    MatMul staged = kernel;
    staged.b = staging.input(kernel.b, kDType<T>);
    staged = normalized(staged);
    const int rank = kernel.out.rank();
    const Index m = kernel.out.shape[rank - 2], n = kernel.out.shape[rank - 1], k = kernel.a.shape.back();
    const Array b_matrices = narrowed(narrowed(staged.b, rank - 1, 0, 1), rank - 2, 0, 1);
    T* out = staging.scratch<T>(kernel.out.numel());  // The addend may be `out` itself.
    device.for_each_row(kernel.out.numel() / n, n * (k + 8),
                        MatMulBody<T>{out, staged.a, b_matrices, staged.addend, m, n, k,
                                      cast<T>(kernel.alpha), cast<T>(kernel.beta)});
    device.backend().launch(Copy{kernel.out, array_of(out, kernel.out.shape)});
  });
}

}  // namespace culprit::kernels::portable
