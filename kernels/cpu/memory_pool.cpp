#include "kernels/cpu/memory_pool.h"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

namespace culprit::kernels::cpu {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr bool kPooling = false;
#else
constexpr bool kPooling = true;
#endif

constexpr std::align_val_t kCacheLine{64};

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

}  // namespace

void* MemoryPool::allocate(std::size_t bytes) {
  if (bytes >> 56 != 0) throw std::bad_alloc();
  if (!kPooling) return operator new(bytes, kCacheLine);
  const SizeClass size(bytes);
  void* memory = idle_[size.number];
  if (memory != nullptr) {
    idle_[size.number] = idle_[size.number]->next;
    idle_bytes_ -= size.bytes;
  } else {
    // Sizes that keep changing would otherwise leave a block in every class.
    if (idle_bytes_ > 2 * most_used_bytes_) trim();
    memory = operator new(size.bytes, kCacheLine);
  }
  used_bytes_ += size.bytes;
  most_used_bytes_ = std::max(most_used_bytes_, used_bytes_);
  return memory;
}

void MemoryPool::release(void* memory, std::size_t bytes) noexcept {
  if (!kPooling) return operator delete(memory, kCacheLine);
  const SizeClass size(bytes);
  idle_[size.number] = new (memory) Idle{idle_[size.number]};
  idle_bytes_ += size.bytes;
  used_bytes_ -= size.bytes;
}

void MemoryPool::trim() noexcept {
  for (Idle*& head : idle_) {
    while (head != nullptr) operator delete(std::exchange(head, head->next), kCacheLine);
  }
  idle_bytes_ = 0;
}

}  // namespace culprit::kernels::cpu
