#pragma once

#include <unordered_map>
#include <vector>

#include "kernels/cuda/check.h"
#include "kernels/cuda/command_stream.h"

namespace culprit::kernels::cuda {

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using DeviceMemory = Owned<void*, cudaFree>;
using PinnedMemory = Owned<void*, cudaFreeHost>;

/// Device memory in the order of one stream: a block may be released while kernels that use it are queued.
/// Released blocks are kept by size, and the lowest goes out first. So steps that are alike soon get the same
/// addresses, as a graph needs.
class Pool {
 public:
  explicit Pool(CommandStream& commands);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { free_idle_blocks(); }

  /// Throws OutOfDeviceMemory.
  void* allocate(std::size_t bytes);
  void release(void* memory, std::size_t bytes) noexcept;

 private:
  struct Blocks {
    std::vector<void*> idle;  ///< A heap, with room for all.
    std::size_t count = 0;
  };

  /// Null if the device is full.
  void* allocate_anew(std::size_t bytes);
  void trim();
  void free_idle_blocks() noexcept;

  CommandStream& commands_;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  std::unordered_map<std::size_t, Blocks> by_size_;
  std::size_t held_bytes_ = 0, used_bytes_ = 0, most_used_bytes_ = 0;
};

}  // namespace culprit::kernels::cuda
