#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

namespace culprit::kernels::cpu {

/// Cuts blocks from huge pages, and keeps released ones for the next request of about their size. So a
/// steady step never reaches malloc, faults a page in or misses the TLB. Under AddressSanitizer it only
/// calls operator new. For one thread at a time.
class MemoryPool {
 public:
  MemoryPool() = default;
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool();

  void* allocate(std::size_t bytes);
  void release(void* memory, std::size_t bytes) noexcept;

 private:
  /// The start of a released block.
  struct Idle {
    Idle* next;
    std::size_t resident_bytes;
  };

  void* cut(std::size_t bytes);
  /// Gives the pages of idle blocks back to the system.
  void trim() noexcept;

  std::array<Idle*, 256> idle_{};
  std::vector<std::span<std::byte>> regions_;
  std::span<std::byte> uncut_;
  std::size_t idle_bytes_ = 0;
  std::size_t used_bytes_ = 0;
  std::size_t most_used_bytes_ = 0;
};

}  // namespace culprit::kernels::cpu
