#pragma once

#include <optional>

#include "kernels/cpu/matrix.h"
#include "kernels/cpu/memory_pool.h"

namespace culprit::kernels::cpu {

/// Working memory that each thread keeps from one kernel to the next. Pooled blocks pass among threads, and a
/// write to a line that another core has used must wait for that core, which may be on another die.
class ThreadScratch {
 public:
  ThreadScratch() = default;
  ThreadScratch(const ThreadScratch&) = delete;
  ThreadScratch& operator=(const ThreadScratch&) = delete;
  ~ThreadScratch() { release(); }

  /// An uninitialised row of `count` elements for each thread. They last until the next call.
  template <class T>
  Matrix<T> rows(Index count) {
    constexpr Index kBytes = sizeof(T);
    reserve(count * kBytes);
    return {static_cast<T*>(memory_), threads_, count, pitch_ / kBytes};
  }

 private:
  void reserve(Index bytes);
  void release() noexcept;

  std::optional<MemoryPool> pool_;
  void* memory_ = nullptr;
  Index threads_ = 0, pitch_ = 0;
};

}  // namespace culprit::kernels::cpu
