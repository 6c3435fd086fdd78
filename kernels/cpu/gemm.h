#pragma once

#include "kernels/cpu/lookahead.h"

namespace culprit::kernels::cpu {

/// out = alpha * a @ b + beta * addend, for any strides. No size is 0, and `addend` is optional.
template <class T>
struct Gemm {
  Matrix<T> out;
  Matrix<const T> a, b, addend;
  T alpha = 1, beta = 1;
  Lookahead* next = nullptr;  ///< What the caller will want after this. Blocks do not inherit it.

  /// Shares the work among threads where that pays. `scratch` has a row of scratch_size() for each.
  void run(const Matrix<T>& scratch) const;
  /// Enough also for threads that each run a product of these sizes.
  Index scratch_size() const;

  Gemm transposed() const {
    return {out.transposed(), b.transposed(), a.transposed(), addend.transposed(), alpha, beta, next};
  }
  Gemm block(Index top, Index height, Index left, Index width) const {
    return {out.block(top, height, left, width),
            a.block(top, height, 0, a.columns),
            b.block(0, b.rows, left, width),
            addend.block(top, height, left, width),
            alpha,
            beta};
  }
};

}  // namespace culprit::kernels::cpu
