#include "kernels/cuda/check.h"

#include <fmt/format.h>

#include <filesystem>

#include "kernels/bytes.h"
#include "kernels/cuda/queue.h"
#include "kernels/device_fault.h"
#include "kernels/gpu.h"

namespace culprit::kernels::cuda {
namespace {

std::string describe_shortage(const std::string& need) {
  std::size_t free = 0, total = 0;
  if (cudaMemGetInfo(&free, &total) != cudaSuccess)
    return fmt::format("out of GPU memory: no room for {}", need);
  return fmt::format("out of GPU memory: no room for {}, with {} of {} free", need, format_bytes(free),
                     format_bytes(total));
}

[[noreturn]] void fail(std::string_view reason, Caller where) {
  throw std::runtime_error(fmt::format("{} (at {}:{})", reason,
                                       std::filesystem::path(where.file).filename().string(), where.line));
}

/// cuBLAS and cuDNN report an earlier kernel's trap as a failure of their own.
void throw_if_trapped() {
  const cudaError_t result = cudaDeviceSynchronize();
  if (!describe_fault(result).empty()) throw DeviceFault(result);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-throw-keyword-missing): the member only holds the text.
OutOfDeviceMemory::OutOfDeviceMemory(const std::string& need) : message_(describe_shortage(need)) {}

void check(cudaError_t result, Caller where) {
  if (result == cudaSuccess) return;
  if (!describe_fault(result).empty()) throw DeviceFault(result);
  cudaGetLastError();  // Or the check after the next launch would see this error again.
  if (result == cudaErrorMemoryAllocation) throw OutOfDeviceMemory("CUDA's own needs");
  fail(fmt::format("CUDA: {}", cudaGetErrorString(result)), where);
}

void check_launch(cudaError_t result) { check(result); }

void check(cublasStatus_t result, Caller where) {
  if (result == CUBLAS_STATUS_SUCCESS) return;
  throw_if_trapped();
  if (result == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfDeviceMemory("cuBLAS's own needs");
  fail(fmt::format("cuBLAS: {}", cublasGetStatusString(result)), where);
}

bool means_broken_cudnn(cudnnStatus_t result) {
  switch (result) {
    case CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH:
    case CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED:
    case CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER:
    case CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART:
    case CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH:
    case CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING:
    case CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE: return true;
    default: return false;
  }
}

void check(cudnnStatus_t result, Caller where) {
  if (result == CUDNN_STATUS_SUCCESS) return;
  char detail[512] = {};
  cudnnGetLastErrorString(detail, sizeof detail);
  throw_if_trapped();
  if (result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
    throw OutOfDeviceMemory("cuDNN's own needs");
  if (means_broken_cudnn(result)) {
    throw GpuUnavailable(fmt::format("cuDNN does not work here: {} {}", cudnnGetErrorString(result), detail));
  }
  fail(fmt::format("cuDNN: {} {}", cudnnGetErrorString(result), detail), where);
}

}  // namespace culprit::kernels::cuda
