#pragma once

#include <array>

#include "kernels/cuda/check.h"

namespace culprit::kernels::cuda {

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using DeviceMemory = Owned<void*, cudaFree>;
using PinnedMemory = Owned<void*, cudaFreeHost>;

/// Device memory in the order of one stream: a block may be released while kernels that use it are queued.
class Pool {
 public:
  explicit Pool(cudaStream_t stream);

  /// Throws OutOfDeviceMemory.
  void* allocate(std::size_t bytes);
  void release(void* memory) noexcept;

 private:
  cudaStream_t stream_;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
};

/// Copies from the host while the device computes. Queued kernels may still be reading the destination, so
/// the bytes cross the bus into a landing place on a stream of their own, and move on from there in order.
class Uploader {
 public:
  explicit Uploader(cudaStream_t compute) : compute_(compute) {}

  /// Waits only if every slot is still in use.
  void upload(void* to, const void* from, std::size_t bytes);

 private:
  static constexpr std::size_t kSlotBytes = 2 << 20;
  static constexpr std::size_t kSlots = 16;

  struct Slot {
    using Event = Owned<cudaEvent_t, cudaEventDestroy>;

    PinnedMemory pinned{cudaMallocHost, kSlotBytes};
    DeviceMemory landing{cudaMalloc, kSlotBytes};
    Event landed{cudaEventCreateWithFlags, cudaEventDisableTiming};
    Event moved_on{cudaEventCreateWithFlags, cudaEventDisableTiming};
  };

  cudaStream_t compute_;
  Stream transfer_{cudaStreamCreateWithFlags, cudaStreamNonBlocking};
  std::array<Slot, kSlots> slots_;
  std::size_t used_ = 0;
};

}  // namespace culprit::kernels::cuda
