// The kernel tests run on the CPU, or with CULPRIT_TEST_DEVICE=cuda on the GPU.
#include <dlfcn.h>

#include "kernels/gpu.h"
#include "tests/cuda/support.h"
#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

/// Null when the CPU is tested. One serves all tests, since it is slow to start.
const std::shared_ptr<Backend>& gpu() {
  static const auto* const backend = new std::shared_ptr<Backend>([]() -> std::shared_ptr<Backend> {
    const char* device = std::getenv("CULPRIT_TEST_DEVICE");
    if (device == nullptr || std::string_view(device) != "cuda") return nullptr;
    try {
      return cuda_module().make_backend({.wait_after_launch = true});
    } catch (const GpuUnavailable& error) {
      culprit::testing::skip_for_lack_of_gpu(error.what());
      std::exit(0);
    }
  }());
  return *backend;
}

template <class Function>
Function* driver_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name));
}

}  // namespace

std::shared_ptr<Backend> make_tested_backend(int threads) {
  if (!gpu()) return make_cpu_backend(threads);
  gpu()->take_non_finite_flag();
  return gpu();
}

std::shared_ptr<void> make_test_memory(std::size_t bytes) {
  if (!gpu()) return {std::malloc(bytes), std::free};
  constexpr unsigned kAttachGlobal = 1;
  void* memory = nullptr;
  REQUIRE(driver_function<int(void**, std::size_t, unsigned)>("cuMemAllocManaged")(&memory, bytes,
                                                                                   kAttachGlobal) == 0);
  return {memory, driver_function<int(void*)>("cuMemFree_v2")};
}

}  // namespace culprit::kernels::testing
