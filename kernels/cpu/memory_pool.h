#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

namespace culprit::kernels::cpu {

/// Cuts blocks from huge pages, and keeps released ones for the next request of about their size. So a
/// steady step never reaches malloc, faults a page in or misses the TLB. Under AddressSanitizer it only
/// calls operator new. For one thread at a time.
class MemoryPool {
 public:
  /// The pool leaves the contents of a released block alone until it has called `finish_work`.
  explicit MemoryPool(std::function<void()> finish_work = [] {}) : finish_work_(std::move(finish_work)) {}
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool();

  void* allocate(std::size_t bytes);
  void release(void* memory, std::size_t bytes) noexcept;

 private:
  struct Idle {
    std::byte* memory;
    std::size_t resident_bytes;
  };

  /// The blocks of one size.
  struct Shelf {
    std::vector<Idle> idle;  ///< It has room for all, so that a release cannot fail.
    std::size_t blocks = 0;
  };

  std::byte* cut(std::size_t bytes);
  /// Gives the pages of idle blocks back to the system.
  void trim();

  std::function<void()> finish_work_;
  std::array<Shelf, 256> shelves_;
  std::vector<std::span<std::byte>> regions_;
  std::span<std::byte> uncut_;
  std::size_t idle_bytes_ = 0;
  std::size_t used_bytes_ = 0;
  std::size_t most_used_bytes_ = 0;
};

}  // namespace culprit::kernels::cpu
