// The door to the CUDA backend. It is a module loaded at run time, so that one executable starts anywhere.
#pragma once

#include <filesystem>
#include <stdexcept>

#include "kernels/backend.h"

namespace culprit::kernels {

struct GpuOptions {
  bool tf32 = false;               ///< Let float32 products and convolutions round their inputs to 10 bits.
  bool wait_after_launch = false;  ///< So that a DeviceFault comes from the launch that caused it.
  bool graphs = true;              ///< Hold launches back, to join them and to replay them as CUDA graphs.
};

struct GpuDevice {
  std::string name;
  int capability = 0;  ///< 90 for compute capability 9.0.
  std::size_t memory = 0;
};

struct GpuSurvey {
  std::string problem;  ///< Why the first device cannot be used, and what to do. Empty if it can.
  std::vector<GpuDevice> devices;
  std::vector<std::pair<std::string, std::string>> libraries;  ///< Name and version, the driver's too.
};

/// There is no GPU to run on, and why.
class GpuUnavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class CudaModule {
 public:
  virtual ~CudaModule() = default;

  /// Works without a driver, and makes no context.
  virtual GpuSurvey survey() const = 0;
  /// On the first device that CUDA_VISIBLE_DEVICES leaves. Throws GpuUnavailable.
  virtual std::unique_ptr<Backend> make_backend(const GpuOptions& options) const = 0;
};

/// Far quicker than loading the module, which brings cuBLAS and cuDNN with it.
bool has_cuda_driver();

/// In lib/culprit of this installation, unless CULPRIT_CUDA_MODULE names another.
std::filesystem::path cuda_module_path();

/// Loads it on first use, without starting CUDA. Throws GpuUnavailable.
const CudaModule& cuda_module();

}  // namespace culprit::kernels

/// The module's one exported symbol. Null unless the caller's table of kernels has the module's layout.
extern "C" __attribute__((visibility("default"))) const culprit::kernels::CudaModule* culprit_cuda_module(
    std::size_t kernel_count, std::size_t kernel_size);
