#include "pinned.h"

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>

#include "memory.h"
#include "process.h"

namespace sim {
namespace {

struct Mapping {
  std::shared_ptr<void> pages;
  const char* end;
};

std::mutex mappings_mutex;
/// Descending, so that `lower_bound` finds the one around an address. Tensors may outlive static objects.
auto& mappings = *new std::map<const void*, Mapping, std::greater<>>;

void free_pinned(void* address) {
  // CUDA records an event for a block that a copy has used, and that throws inside a destructor.
  if (is_bad_fork()) std::terminate();
  const std::lock_guard lock(mappings_mutex);
  mappings.erase(address);
}

struct PinnedAllocator final : at::HostAllocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    initialize();
    if (bytes == 0) return {nullptr, c10::kCPU};
    void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    TORCH_CHECK(address != MAP_FAILED && madvise(address, bytes, MADV_DONTFORK) == 0, "out of pinned memory");
    std::memset(address, kGarbage, bytes);
    const auto unmap = [bytes](void* pages) { munmap(pages, bytes); };
    const std::lock_guard lock(mappings_mutex);
    mappings[address] = {{address, unmap}, static_cast<char*>(address) + bytes};
    return {address, address, free_pinned, c10::kCPU};
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
  bool record_event(void*, void*, c10::Stream) override { return true; }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}
};

}  // namespace

at::HostAllocator* pinned_allocator() {
  static auto* allocator = new PinnedAllocator;
  return allocator;
}

std::shared_ptr<void> hold_pinned(const void* address) {
  if (is_bad_fork()) return nullptr;
  const std::lock_guard lock(mappings_mutex);
  const auto found = mappings.lower_bound(address);
  return found != mappings.end() && address < found->second.end ? found->second.pages : nullptr;
}

}  // namespace sim
