// A simulated GPU. The CUDA module's host code is linked against these files in place of the runtime, of
// the computing parts of cuBLAS and cuDNN, and of launchers.cu. That tests the arguments which the module
// passes as we read the manuals, and that nothing on the host touches device memory. It cannot show that we
// have read the manuals right, nor anything about timing.
//
// FAKE_GPU_FAULT spoils the third matrix product and those after it: `assert`, `address`, or `wrong`.
// FAKE_GPU_FAULT=uncapturable makes products fail while a graph is captured.
// FAKE_CUDNN_FAULT is one of those listed in cudnn_algorithms.cpp.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string_view>

#include "kernels/backend.h"

namespace culprit::testing::simulator {

/// Device memory is unmapped, except while one of these lives.
class OnDevice {
 public:
  OnDevice();
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();
};

using Work = std::function<void()>;

/// What the module passes to the runtime as a kernel: it turns the kernel's argument into a launch.
struct Launch {
  const char* name;
  Work work;
};
using KernelFunction = Launch (*)(const void* argument);

/// Tells the driver of a launch, and does the work, or during a capture adds it to the graph.
void enqueue(const Launch& launch);
bool is_capturing();

/// Computes what a library would, with the CPU backend, and tells the driver of a launch.
void compute(const kernels::Kernel& kernel);
kernels::Backend& host_backend();

/// Ends the process if the module has broken a rule of CUDA's.
void require(bool condition, std::string_view rule);

/// A cuBLAS or cuDNN factor.
double scalar_at(const void* address, kernels::DType dtype);

}  // namespace culprit::testing::simulator
