#pragma once

#include "kernels/cuda/memory.h"
#include "kernels/cuda/queue.h"

namespace culprit::kernels::cuda {

/// As a kernel, so that it can be part of a graph. Either end may be pinned memory.
void copy_bytes(const Queue& queue, void* to, const void* from, std::size_t bytes);

/// Copies between host and device, through pinned memory that is free again after each wait.
class Transfers {
 public:
  explicit Transfers(const Queue& queue) : queue_(queue) {}

  /// These two wait only if the pinned memory is full.
  void upload(void* to, const void* from, std::size_t bytes);
  void upload_from(void* to, std::size_t bytes, const std::function<void(std::byte*)>& write);
  void download(void* to, const void* from, std::size_t bytes);

 private:
  /// Returns an offset into both `pinned_` and `landing_`.
  std::size_t reserve(std::size_t bytes);

  const Queue& queue_;
  Stream transfer_{cudaStreamCreateWithFlags, cudaStreamNonBlocking};
  Owned<cudaEvent_t, cudaEventDestroy> landed_{cudaEventCreateWithFlags, cudaEventDisableTiming};
  std::optional<PinnedMemory> pinned_;
  std::optional<DeviceMemory> landing_;
  std::size_t capacity_ = 0, used_ = 0;
  std::uint64_t waits_ = 0;
};

}  // namespace culprit::kernels::cuda
