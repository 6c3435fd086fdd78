#include <fmt/format.h>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/check.h"

namespace culprit::kernels::cuda {
namespace {

constexpr int kOldestCapability = 75;

/// CUDA writes 13.1 as 13010.
std::string cuda_version(int number) { return fmt::format("{}.{}", number / 1000, number % 1000 / 10); }

std::string library_version(auto get_property) {
  int major = 0, minor = 0, patch = 0;
  check(get_property(MAJOR_VERSION, &major));
  check(get_property(MINOR_VERSION, &minor));
  check(get_property(PATCH_LEVEL, &patch));
  return fmt::format("{}.{}.{}", major, minor, patch);
}

std::string why_no_device(cudaError_t result, int driver) {
  if (driver == 0) return "no NVIDIA driver is installed (libcuda.so.1 is missing or a stub)";
  if (result == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver supports CUDA {}, and culprit needs {}; update the driver",
                       cuda_version(driver), cuda_version(CUDART_VERSION));
  }
  if (result != cudaSuccess && result != cudaErrorNoDevice) {
    return fmt::format("CUDA does not start: {}", cudaGetErrorString(result));
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return "the NVIDIA driver finds no GPU";
  return fmt::format("the NVIDIA driver finds no GPU under CUDA_VISIBLE_DEVICES={}", visible);
}

std::string why_unfit(const GpuDevice& device) {
  if (device.capability < kOldestCapability) {
    return fmt::format("{} has compute capability {:.1f}, and CUDA 13 needs {:.1f}", device.name,
                       device.capability / 10., kOldestCapability / 10.);
  }
  int has_pools = 0;
  check(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, 0));
  if (has_pools == 0) return fmt::format("{} does not support CUDA's memory pools", device.name);
  // The builds of cuDNN 9 for CUDA 12 and 13 have the same file names.
  if (const auto built_for = static_cast<int>(cudnnGetCudartVersion());
      built_for / 1000 != CUDART_VERSION / 1000) {
    return fmt::format("the cuDNN on the library path is for CUDA {}, and culprit needs one for CUDA {}",
                       cuda_version(built_for), CUDART_VERSION / 1000);
  }
  // cuDNN loads its parts on first use, so a broken installation would otherwise show only in mid-run.
  for (const auto load_part : {cudnnOpsVersionCheck, cudnnCnnVersionCheck, cudnnAdvVersionCheck}) {
    if (const cudnnStatus_t result = load_part(); result != CUDNN_STATUS_SUCCESS) {
      return fmt::format("cuDNN's libraries are incomplete or of mixed versions: {}",
                         cudnnGetErrorString(result));
    }
  }
  return {};
}

}  // namespace

GpuSurvey survey() {
  GpuSurvey found;
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  if (driver != 0) found.libraries.emplace_back("CUDA driver", cuda_version(driver));
  found.libraries.emplace_back("CUDA runtime", cuda_version(CUDART_VERSION));
  found.libraries.emplace_back("cuBLAS", library_version(cublasGetProperty));
  found.libraries.emplace_back("cuDNN", library_version(cudnnGetProperty));

  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  for (int i = 0; result == cudaSuccess && i < count; ++i) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, i));
    found.devices.push_back(
        {properties.name, 10 * properties.major + properties.minor, properties.totalGlobalMem});
  }
  found.problem = found.devices.empty() ? why_no_device(result, driver) : why_unfit(found.devices.front());
  return found;
}

}  // namespace culprit::kernels::cuda
