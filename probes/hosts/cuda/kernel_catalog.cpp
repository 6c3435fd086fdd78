#include "probes/hosts/cuda/kernel_catalog.h"

#include <algorithm>
#include <cstring>

namespace culprit::probes::cupti {
namespace {

/// Collectives, PyTorch's symmetric memory and its barrier, and its product whose input is still arriving.
constexpr std::string_view kMarksOfWaiting[] = {
    "nccl", "nvshmem", "symmetric_memory", "SymmetricMemory", "kernel_barrier", "AsyncInput"};

}  // namespace

void KernelCatalog::declare(std::string_view name, bool can_assert) {
  // A launch does not say which module it is from, and two may use one name.
  declared_[key_of(name)] |= can_assert;
}

bool KernelCatalog::can_assert(std::string_view name) const {
  const auto known = declared_.find(key_of(name));
  // cuBLASLt makes up the names of its nvjet products at run time, so a cubin may have them under another.
  return known != declared_.end() ? known->second : !name.starts_with("nvjet");
}

KernelCatalog::Entry KernelCatalog::find(const void* handle, const char* name) const {
  const auto known = launched_.find(handle);
  // The driver may reuse the handle of a module that was unloaded.
  const bool is_same = known != launched_.end() && std::strcmp(known->second->name.c_str(), name) == 0;
  return is_same ? known->second : nullptr;
}

KernelCatalog::Entry KernelCatalog::add(const void* handle, const char* name, bool launched_by_pytorch) {
  KnownKernel kernel{.name = name, .can_assert = can_assert(name)};
  if (kernel.name.starts_with("triton_")) kernel.maker = KnownKernel::Maker::Inductor;
  if (launched_by_pytorch) kernel.maker = KnownKernel::Maker::PyTorch;
  kernel.waits_for_others = std::ranges::any_of(
      kMarksOfWaiting, [&](std::string_view mark) { return kernel.name.find(mark) != std::string::npos; });
  return launched_[handle] = std::make_shared<KnownKernel>(std::move(kernel));
}

void KernelCatalog::settle(KnownKernel& kernel) const {
  if (kernel.settled) return;
  kernel.can_assert = can_assert(kernel.name);
  kernel.settled = true;
}

}  // namespace culprit::probes::cupti
