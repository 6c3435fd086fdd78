#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/command_stream.h"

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
  CommandStream& commands;
  Flags* flags;
  unsigned* tickets;            ///< ColumnGrid::kBusyBlocks zeros, for sum_columns.
  std::size_t workspace_limit;  ///< For one call into a library.
  bool tf32;
  bool native_bfloat16;

  /// The dtype in which to give these values to cuBLAS or cuDNN.
  DType library_dtype(DType dtype) const {
    return dtype == DType::BFloat16 && !native_bfloat16 ? DType::Float32 : dtype;
  }
};

/// Runs any kernel of the table with our own device code. It is all that nvcc compiles.
void launch_own(const Queue& queue, const Kernel& kernel);

/// check() for that code, which is spared the libraries' headers.
void check_launch(cudaError_t result);

}  // namespace culprit::kernels::cuda
