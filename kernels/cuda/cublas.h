#pragma once

#include "kernels/cuda/check.h"
#include "kernels/cuda/queue.h"

namespace culprit::kernels::cuda {

class Cublas {
 public:
  explicit Cublas(const Queue& queue);

  /// False, having done nothing, for integers and for an empty product.
  bool run(const MatMul& kernel);

 private:
  /// Each array is [matrices, rows, columns] in a layout that cuBLAS takes, and `out` is row-major.
  void multiply(const Array& out, const Array& a, const Array& b, double alpha, double beta);

  const Queue& queue_;
  Owned<cublasHandle_t, cublasDestroy> handle_{cublasCreate};
};

}  // namespace culprit::kernels::cuda
