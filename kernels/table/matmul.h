#pragma once

#include "kernels/array.h"

namespace culprit::kernels {

/// out [..., m, n] = alpha * a [..., m, k] @ b [..., k, n] + beta * addend, all of one dtype,
/// but that `out` and `addend` may be Float32 for factors of a half type. The leading axes of `a` and `b`
/// broadcast to out's, and so does all of `addend`.
///
/// Transposed views and attention heads cut from a wider row cost no copy, in `out` too. Attention is this
/// kernel (alpha the scale, addend the mask), Softmax, Dropout and this kernel again.
struct MatMul {
  Array out, a, b;
  Array addend;  ///< Optional: a bias, a mask, or `out` itself to accumulate.
  double alpha = 1;
  double beta = 1;
};

}  // namespace culprit::kernels
