#include <cublas_v2.h>

#include "kernels/layout.h"
#include "tests/cuda/fakes/driver.h"
#include "tests/cuda/simulator/gpu.h"

using namespace culprit::kernels;
using namespace culprit::testing;
using namespace culprit::testing::simulator;

namespace {

DType dtype_of(cudaDataType type) {
  require(type != CUDA_R_16BF, "bfloat16 needs compute capability 8.0");
  return type == CUDA_R_16F ? DType::Float16 : type == CUDA_R_32F ? DType::Float32 : DType::Float64;
}

/// A batch of matrices that are stored by column, and are `rows` by `columns` once `operation` is applied.
Array matrices(const void* data, cudaDataType type, cublasOperation_t operation, int64_t rows,
               int64_t columns, int64_t pitch, int64_t stride, int64_t count) {
  if (operation == CUBLAS_OP_T) std::swap(rows, columns);
  require(pitch >= rows, "a leading dimension covers a column");
  const Array stored{const_cast<void*>(data), dtype_of(type), {count, rows, columns}, {stride, 1, pitch}};
  return operation == CUBLAS_OP_T ? transposed(stored) : stored;
}

/// Plants the fault that the environment asks for, and gives the factor by which the product is off.
double plant_fault() {
  static int products = 0;
  const char* chosen = std::getenv("FAKE_GPU_FAULT");
  const std::string_view fault = chosen != nullptr && ++products >= 3 ? chosen : "";
  if (fault == "assert") driver::launch("asserting", CUDA_ERROR_ASSERT);
  if (fault == "address") driver::launch("wild_write", CUDA_ERROR_ILLEGAL_ADDRESS);
  return fault == "wrong" ? 1.01 : 1;
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* /*handle*/) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t /*handle*/, cudaStream_t /*stream*/) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t /*mode*/) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t /*handle*/, cublasOperation_t operation_a,
                                             cublasOperation_t operation_b, int64_t m, int64_t n, int64_t k,
                                             const void* alpha, const void* a, cudaDataType type_a,
                                             int64_t pitch_a, long long stride_a, const void* b,
                                             cudaDataType type_b, int64_t pitch_b, long long stride_b,
                                             const void* beta, void* c, cudaDataType type_c, int64_t pitch_c,
                                             long long stride_c, int64_t count,
                                             cublasComputeType_t arithmetic, cublasGemmAlgo_t /*algorithm*/) {
  require((arithmetic == CUBLAS_COMPUTE_64F) == (type_c == CUDA_R_64F), "the arithmetic suits the data");
  const Array out = matrices(c, type_c, CUBLAS_OP_N, m, n, pitch_c, stride_c, count);
  compute(MatMul{out, matrices(a, type_a, operation_a, m, k, pitch_a, stride_a, count),
                 matrices(b, type_b, operation_b, k, n, pitch_b, stride_b, count), out,
                 scalar_at(alpha, out.dtype) * plant_fault(), scalar_at(beta, out.dtype)});
  return driver::sticky_error() == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
