#include "kernels/gpu.h"

#include <dlfcn.h>

namespace culprit::kernels {
namespace {

const CudaModule& load_module() {
  const std::string path = cuda_module_path();
  if (!std::filesystem::exists(path)) {
    throw GpuUnavailable("this culprit was built without the CUDA toolkit (there is no " + path + ")");
  }
  // Never closed: the CUDA runtime inside it has exit handlers.
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw GpuUnavailable(std::string(dlerror()) + "; cuBLAS 13 and cuDNN 9 must be on the library path");
  }
  const auto entry = reinterpret_cast<decltype(&culprit_cuda_module)>(dlsym(library, "culprit_cuda_module"));
  const CudaModule* module = entry != nullptr ? entry(std::variant_size_v<Kernel>, sizeof(Kernel)) : nullptr;
  if (module == nullptr) throw GpuUnavailable(path + " is not from this build of culprit");
  return *module;
}

}  // namespace

bool has_cuda_driver() {
  static const bool found = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) != nullptr;
  return found;
}

std::filesystem::path cuda_module_path() {
  const char* chosen = std::getenv("CULPRIT_CUDA_MODULE");
  if (chosen != nullptr && *chosen != '\0') return std::filesystem::absolute(chosen);
  const std::filesystem::path prefix =
      std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  return prefix / "lib/culprit/libculprit_cuda.so";
}

const CudaModule& cuda_module() {
  static const CudaModule& module = load_module();
  return module;
}

}  // namespace culprit::kernels
