#include <cublasLt.h>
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

cublasStatus_t multiply(MatMul product) {
  const char* chosen = std::getenv("FAKE_GPU_FAULT");
  if (is_capturing() && chosen != nullptr && std::string_view(chosen) == "uncapturable")
    return CUBLAS_STATUS_EXECUTION_FAILED;
  product.alpha *= plant_fault();
  compute(product);
  return driver::sticky_error() == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

template <class Value, class Handle, class Attribute>
Value get(cublasStatus_t (*getter)(Handle, Attribute, void*, size_t, size_t*), Handle handle,
          Attribute attribute) {
  Value value{};
  require(getter(handle, attribute, &value, sizeof value, nullptr) == CUBLAS_STATUS_SUCCESS,
          "an attribute has its size");
  return value;
}

Array matrices(const void* data, cublasLtMatrixLayout_t layout, cublasOperation_t operation = CUBLAS_OP_N) {
  const auto wide = [&](auto attribute) {
    return get<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, attribute);
  };
  const Array stored =
      matrices(data, get<cudaDataType>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_TYPE),
               CUBLAS_OP_N, wide(CUBLASLT_MATRIX_LAYOUT_ROWS), wide(CUBLASLT_MATRIX_LAYOUT_COLS),
               wide(CUBLASLT_MATRIX_LAYOUT_LD), wide(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET),
               get<int32_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT));
  return operation == CUBLAS_OP_T ? transposed(stored) : stored;
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* /*handle*/) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t /*handle*/, cudaStream_t /*stream*/) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetWorkspace(cublasHandle_t /*handle*/, void* /*workspace*/, size_t /*bytes*/) {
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
  return multiply(MatMul{out, matrices(a, type_a, operation_a, m, k, pitch_a, stride_a, count),
                         matrices(b, type_b, operation_b, k, n, pitch_b, stride_b, count), out,
                         scalar_at(alpha, out.dtype), scalar_at(beta, out.dtype)});
}

/// It has no algorithm for results of ten columns, to test the module's way round.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t d_layout, cublasLtMatmulPreference_t,
                                              int, cublasLtMatmulHeuristicResult_t*, int* found) {
  *found = matrices(nullptr, d_layout).shape[1] != 10;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t*, void*, size_t, cudaStream_t) {
  const auto turn = [&](auto attribute) {
    return get<cublasOperation_t>(cublasLtMatmulDescGetAttribute, operation, attribute);
  };
  const Array out = matrices(d, d_layout);
  MatMul product{out,
                 matrices(a, a_layout, turn(CUBLASLT_MATMUL_DESC_TRANSA)),
                 matrices(b, b_layout, turn(CUBLASLT_MATMUL_DESC_TRANSB)),
                 matrices(c, c_layout),
                 scalar_at(alpha, out.dtype),
                 scalar_at(beta, out.dtype)};
  if (get<cublasLtEpilogue_t>(cublasLtMatmulDescGetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE) ==
      CUBLASLT_EPILOGUE_BIAS) {
    require(product.beta == 0, "a bias is the only addend");
    product.addend = contiguous_array(
        get<void*>(cublasLtMatmulDescGetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER), out.dtype,
        {out.shape[1], 1});
    product.beta = 1;
  }
  return multiply(product);
}
