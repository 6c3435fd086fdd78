#include "kernels/cuda/memory.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>

#include "kernels/bytes.h"

namespace culprit::kernels::cuda {
namespace {

cudaError_t create_pool(cudaMemPool_t* pool) {
  const cudaMemPoolProps properties{.allocType = cudaMemAllocationTypePinned,
                                    .location = {.type = cudaMemLocationTypeDevice, .id = 0}};
  return cudaMemPoolCreate(pool, &properties);
}

}  // namespace

Pool::Pool(cudaStream_t stream) : stream_(stream), pool_(create_pool) {
  // By default a pool hands its free memory back at every wait, which is once a step.
  std::uint64_t kept = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept));
}

void* Pool::allocate(std::size_t bytes) {
  void* memory = nullptr;
  const cudaError_t result =
      cudaMallocFromPoolAsync(&memory, std::max<std::size_t>(bytes, 1), pool_, stream_);
  if (result == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw OutOfDeviceMemory(format_bytes(bytes));
  }
  check(result);
  return memory;
}

void Pool::release(void* memory) noexcept {
  // It fails only after a trap, which the next checked call reports.
  cudaFreeAsync(memory, stream_);
}

void Uploader::upload(void* to, const void* from, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes; done += kSlotBytes) {
    const std::size_t size = std::min(kSlotBytes, bytes - done);
    const Slot& slot = slots_[used_++ % kSlots];

    // An event that was never recorded counts as passed.
    check(cudaEventSynchronize(slot.landed));
    std::memcpy(slot.pinned, static_cast<const char*>(from) + done, size);

    check(cudaStreamWaitEvent(transfer_, slot.moved_on, cudaEventWaitDefault));
    check(cudaMemcpyAsync(slot.landing, slot.pinned, size, cudaMemcpyHostToDevice, transfer_));
    check(cudaEventRecord(slot.landed, transfer_));

    check(cudaStreamWaitEvent(compute_, slot.landed, cudaEventWaitDefault));
    check(cudaMemcpyAsync(static_cast<char*>(to) + done, slot.landing, size, cudaMemcpyDeviceToDevice,
                          compute_));
    check(cudaEventRecord(slot.moved_on, compute_));
  }
}

}  // namespace culprit::kernels::cuda
