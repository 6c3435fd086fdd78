#include "kernels/cuda/cublas_lt.h"

#include <cublasLt.h>

#include "kernels/cuda/scalar.h"
#include "kernels/layout.h"

namespace culprit::kernels::cuda {
namespace {

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

template <class Handle, class Attribute, class Value>
void set(cublasStatus_t (*setter)(Handle, Attribute, const void*, std::size_t),
         std::type_identity_t<Handle> handle, Attribute attribute, Value value) {
  check(setter(handle, attribute, &value, sizeof value));
}

Layout layout_of(const Array& matrices) {
  const Array stored = row_pitch(matrices) ? matrices : transposed(matrices);
  Layout layout(cublasLtMatrixLayoutCreate, cublas_type(stored.dtype), stored.shape[2], stored.shape[1],
                row_pitch(stored).value_or(0));
  if (stored.shape[0] == 1) return layout;
  set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
      static_cast<std::int32_t>(stored.shape[0]));
  set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
      stored.strides[0]);
  return layout;
}

/// No more than every allocation has, or the algorithm might depend on where one happens to lie.
std::uint32_t alignment_of(const Array& array) {
  const std::uintptr_t starts = reinterpret_cast<std::uintptr_t>(array.data) | 256 |
                                (array.shape[0] > 1 ? array.strides[0] * size_of(array.dtype) : 0);
  return 1U << std::countr_zero(starts);
}

bool accepted(cublasStatus_t result) {
  if (result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_INVALID_VALUE) return false;
  check(result);
  return true;
}

}  // namespace

bool multiply_and_add(cublasHandle_t handle, cudaStream_t stream, void* workspace, const Gemm& gemm) {
  const auto& [out, a, b, addend, alpha, beta, arithmetic] = gemm;
  const bool is_bias = !row_pitch(addend);
  const Array& c = is_bias ? out : addend;

  const Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation(cublasLtMatmulDescCreate, arithmetic,
                                                                         CUDA_R_32F);
  set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA, operation_on(b));
  set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB, operation_on(a));
  if (is_bias) {
    set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, addend.data);
  }

  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference(
      cublasLtMatmulPreferenceCreate);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set(cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kCublasWorkspace);
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(b));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(a));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(c));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, std::min(alignment_of(out), alignment_of(addend)));

  // A cuBLAS handle holds one of cuBLASLt, and may stand for it.
  auto* const light = reinterpret_cast<cublasLtHandle_t>(handle);
  const Layout first = layout_of(b), second = layout_of(a), added = layout_of(c), result = layout_of(out);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  return accepted(cublasLtMatmulAlgoGetHeuristic(light, operation, first, second, added, result, preference,
                                                 1, &best, &found)) &&
         found > 0 &&
         accepted(cublasLtMatmul(light, operation, Scalar(alpha, out.dtype), b.data, first, a.data, second,
                                 Scalar(is_bias ? 0 : beta, out.dtype), c.data, added, out.data, result,
                                 &best.algo, workspace, kCublasWorkspace, stream));
}

}  // namespace culprit::kernels::cuda
