#pragma once

#include <driver_types.h>

#include "kernels/backend.h"

namespace culprit::kernels::cuda {

/// What kernels tell the host. It lies in host memory that the device can write, so a wait is all it
/// takes to read it.
struct Flags {
  int non_finite = 0;
  int out_of_range = 0;
};

/// Where a launch goes, and what it may use there.
struct Queue {
  Backend& backend;  ///< For scratch memory and nested launches.
  cudaStream_t stream;
  Flags* flags;
  /// The lowest index that a CheckRange has rejected. On the device, as the bus has no atomic minimum.
  unsigned long long* first_offender;
  bool tf32;
  bool native_bfloat16;

  /// The dtype in which to give these values to cuBLAS or cuDNN.
  DType library_dtype(DType dtype) const {
    return dtype == DType::BFloat16 && !native_bfloat16 ? DType::Float32 : dtype;
  }
};

/// The shape of a launch whose threads stride over the items: thread t takes t, t + threads, and so on.
struct Grid {
  static constexpr std::int64_t kBlockThreads = 256;
  static constexpr std::int64_t kMostBlocks = 1 << 16;

  explicit Grid(std::int64_t items)
      : blocks(std::clamp<std::int64_t>((items + kBlockThreads - 1) / kBlockThreads, 1, kMostBlocks)) {}

  std::int64_t block_of(std::int64_t item) const { return item / kBlockThreads % blocks; }
  static std::int64_t thread_of(std::int64_t item) { return item % kBlockThreads; }

  std::int64_t blocks;
};

/// Runs any kernel of the table with our own device code. It is all that nvcc compiles.
void launch_own(const Queue& queue, const Kernel& kernel);

/// check() for that code, which is spared the libraries' headers.
void check_launch(cudaError_t result);

}  // namespace culprit::kernels::cuda
