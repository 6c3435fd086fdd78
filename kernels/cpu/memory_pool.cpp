#include "kernels/cpu/memory_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <new>
#include <utility>

namespace culprit::kernels::cpu {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr bool kPooling = false;
#else
constexpr bool kPooling = true;
#endif

/// ASan aborts on a larger request, in place of throwing.
constexpr int kSizeBits = kPooling ? 56 : 40;
constexpr std::align_val_t kCacheLine{64};
constexpr std::size_t kHugePage = 2 << 20;
constexpr std::size_t kRegion = 64 << 20;

/// Sizes are rounded up to one of four steps in each doubling.
struct SizeClass {
  explicit SizeClass(std::size_t request) {
    const std::size_t last = std::max<std::size_t>(request, 64) - 1;
    const int shift = std::bit_width(last) - 3;
    number = 4 * shift + (last >> shift & 3);
    bytes = ((last >> shift) + 1) << shift;
  }
  std::size_t number, bytes;
};

/// What is left of `memory` from its first multiple of `alignment` on.
std::span<std::byte> aligned(std::span<std::byte> memory, std::size_t alignment) {
  return memory.subspan(
      std::min(-reinterpret_cast<std::uintptr_t>(memory.data()) % alignment, memory.size()));
}

}  // namespace

MemoryPool::~MemoryPool() {
  for (const std::span<std::byte> region : regions_) munmap(region.data(), region.size());
}

void* MemoryPool::allocate(std::size_t bytes) {
  if (bytes >> kSizeBits != 0) throw std::bad_alloc();
  if (!kPooling) return operator new(bytes, kCacheLine);
  const SizeClass size(bytes);
  auto& [idle, blocks] = shelves_[size.number];
  // Sizes that keep changing would otherwise leave memory in every class.
  if ((idle.empty() || idle.back().resident_bytes == 0) && idle_bytes_ > most_used_bytes_ + kRegion) trim();
  if (idle.empty()) {
    idle.reserve(std::bit_ceil(++blocks));
    idle.push_back({cut(size.bytes), 0});
  }
  const auto [memory, resident_bytes] = idle.back();
  idle.pop_back();
  idle_bytes_ -= resident_bytes;
  used_bytes_ += size.bytes;
  most_used_bytes_ = std::max(most_used_bytes_, used_bytes_);
  return memory;
}

void MemoryPool::release(void* memory, std::size_t bytes) noexcept {
  if (!kPooling) {
    finish_work_();
    return operator delete(memory, kCacheLine);
  }
  const SizeClass size(bytes);
  shelves_[size.number].idle.push_back({static_cast<std::byte*>(memory), size.bytes});
  idle_bytes_ += size.bytes;
  used_bytes_ -= size.bytes;
}

std::byte* MemoryPool::cut(std::size_t bytes) {
  // A gap, or else blocks whose size is a power of two would all compete for the same cache sets.
  if (bytes >= 4096) bytes += 19 * static_cast<std::size_t>(kCacheLine);
  if (bytes > uncut_.size()) {
    const std::size_t size = std::max(bytes + kHugePage, kRegion);
    regions_.reserve(regions_.size() + 1);
    void* region = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region == MAP_FAILED) throw std::bad_alloc();
    madvise(region, size, MADV_HUGEPAGE);  // Only a wish.
    uncut_ = aligned(regions_.emplace_back(static_cast<std::byte*>(region), size), kHugePage);
  }
  return std::exchange(uncut_, aligned(uncut_.subspan(bytes), static_cast<std::size_t>(kCacheLine))).data();
}

void MemoryPool::trim() {
  finish_work_();
  const std::size_t page = getpagesize();
  for (Shelf& shelf : shelves_) {
    for (Idle& idle : shelf.idle) {
      const std::span pages = aligned({idle.memory, std::exchange(idle.resident_bytes, 0)}, page);
      if (pages.size() >= page) madvise(pages.data(), pages.size() / page * page, MADV_DONTNEED);
    }
  }
  idle_bytes_ = 0;
}

}  // namespace culprit::kernels::cpu
