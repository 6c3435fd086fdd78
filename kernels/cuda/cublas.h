#pragma once

#include "kernels/cuda/memory.h"
#include "kernels/cuda/queue.h"

namespace culprit::kernels::cuda {

inline constexpr std::size_t kCublasWorkspace = 32 << 20;

/// One call. Each array is [matrices, rows, columns] in a layout that cuBLAS takes, and `out` is row-major.
/// cuBLAS reads matrices by column, so it sees each of ours transposed, and is asked for b' a' = out'.
struct Gemm {
  Array out, a, b;
  Array addend;  ///< May be `out`.
  double alpha, beta;
  cublasComputeType_t arithmetic;
};

/// The distance between the rows of a matrix, if they are dense and do not overlap.
std::optional<std::int64_t> row_pitch(const Array& array);
inline cublasOperation_t operation_on(const Array& factor) {
  return row_pitch(factor) ? CUBLAS_OP_N : CUBLAS_OP_T;
}
cudaDataType cublas_type(DType dtype);

class Cublas {
 public:
  explicit Cublas(const Queue& queue);

  /// False, having done nothing, for integers and for an empty product.
  bool run(const MatMul& kernel);

 private:
  /// Only one whose addend is not `out` can be declined.
  bool multiply(const Gemm& gemm);

  const Queue& queue_;
  DeviceMemory workspace_{cudaMalloc, kCublasWorkspace};
  Owned<cublasHandle_t, cublasDestroy> handle_{cublasCreate};
};

}  // namespace culprit::kernels::cuda
