#include "kernels/cuda/backend.h"

namespace culprit::kernels::cuda {
namespace {

class Module final : public CudaModule {
 public:
  GpuSurvey survey() const override {
    try {
      return cuda::survey();
    } catch (const std::exception& error) {
      return {.problem = error.what()};
    }
  }

  std::unique_ptr<Backend> make_backend(const GpuOptions& options) const override {
    const GpuSurvey found = survey();
    if (!found.problem.empty()) throw GpuUnavailable(found.problem);
    try {
      return cuda::make_backend(found, options);
    } catch (const std::exception& error) {
      throw GpuUnavailable(found.devices.front().name + " does not start: " + error.what());
    }
  }
};

}  // namespace
}  // namespace culprit::kernels::cuda

const culprit::kernels::CudaModule* culprit_cuda_module(std::size_t kernel_count, std::size_t kernel_size) {
  using namespace culprit::kernels;
  static const cuda::Module module;
  return kernel_count == std::variant_size_v<Kernel> && kernel_size == sizeof(Kernel) ? &module : nullptr;
}
