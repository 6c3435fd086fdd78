#pragma once

#include <driver_types.h>

#include "kernels/backend.h"

namespace culprit::kernels::cuda {

/// What kernels tell the host. It lies on the device, where any number of threads may write it cheaply.
struct Flags {
  static constexpr unsigned long long kNoOffender = ~0ULL;

  unsigned long long first_offender;  ///< The lowest index that a CheckRange has rejected.
  int non_finite;
};

/// Where a launch goes, and what it may use there.
struct Queue {
  Backend& backend;  ///< For scratch memory and nested launches.
  cudaStream_t stream;
  Flags* flags;
  std::size_t workspace_limit;  ///< For one call into a library.
  bool tf32;
  bool native_bfloat16;

  /// The dtype in which to give these values to cuBLAS or cuDNN.
  DType library_dtype(DType dtype) const {
    return dtype == DType::BFloat16 && !native_bfloat16 ? DType::Float32 : dtype;
  }
};

/// The shape of a launch.
struct Grid {
  static constexpr std::int64_t kWarpThreads = 32;
  static constexpr std::int64_t kBlockThreads = 256;
  static constexpr std::int64_t kMostBlocks = 1 << 16;

  /// The threads stride over the items: thread t takes t, t + threads, and so on.
  static Grid of_items(std::int64_t items) {
    return {std::clamp<std::int64_t>((items + kBlockThreads - 1) / kBlockThreads, 1, kMostBlocks),
            kBlockThreads};
  }
  /// A block of whole warps for each row.
  static Grid of_rows(std::int64_t rows, std::int64_t width) {
    constexpr std::int64_t kWorkOfAWarp = 512;
    return {std::min(rows, kMostBlocks),
            kWarpThreads * std::clamp<std::int64_t>(width / kWorkOfAWarp, 1, kBlockThreads / kWarpThreads)};
  }

  std::int64_t block_of(std::int64_t item) const { return item / threads % blocks; }
  std::int64_t thread_of(std::int64_t item) const { return item % threads; }

  std::int64_t blocks, threads;
};

/// Runs any kernel of the table with our own device code. It is all that nvcc compiles.
void launch_own(const Queue& queue, const Kernel& kernel);

/// check() for that code, which is spared the libraries' headers.
void check_launch(cudaError_t result);

}  // namespace culprit::kernels::cuda
