#pragma once

#include <array>
#include <cstddef>

namespace culprit::kernels::cpu {

/// Keeps released blocks for the next request of about their size, so that a steady step never reaches
/// malloc or faults a page in. Under AddressSanitizer it keeps nothing. For one thread at a time.
class MemoryPool {
 public:
  MemoryPool() = default;
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool() { trim(); }

  void* allocate(std::size_t bytes);
  void release(void* memory, std::size_t bytes) noexcept;

 private:
  /// A released block, which holds the link to the one released before it.
  struct Idle {
    Idle* next;
  };

  void trim() noexcept;

  std::array<Idle*, 256> idle_{};
  std::size_t idle_bytes_ = 0;
  std::size_t used_bytes_ = 0;
  std::size_t most_used_bytes_ = 0;
};

}  // namespace culprit::kernels::cpu
