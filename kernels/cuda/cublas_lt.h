#pragma once

#include "kernels/cuda/cublas.h"

namespace culprit::kernels::cuda {

/// Runs a product together with its addend, which cuBLAS itself would need copied into `out` first. The
/// addend is a bias for every row, or else row-major matrices. False, having done nothing, if cuBLASLt
/// declines.
bool multiply_and_add(cublasHandle_t handle, cudaStream_t stream, void* workspace, const Gemm& gemm);

}  // namespace culprit::kernels::cuda
