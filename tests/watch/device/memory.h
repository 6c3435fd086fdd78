// Device memory. Its bytes are in a CPU storage, and the address that PyTorch is given for them is unmapped.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>
#include <vector>

namespace sim {

inline const c10::Device kDevice(c10::kPrivateUse1, 0);

/// Fills new memory. It reads as NaN or -1, the worst that an earlier owner could have left.
constexpr int kGarbage = 0xFF;

struct ByteRange {
  std::int64_t begin = 0, end = 0;
};

struct Memory {
  /// Made by a stream's launch number `position`.
  struct Write {
    ByteRange bytes;
    c10::StreamId stream;
    std::int64_t position;
  };

  c10::Storage host;
  std::vector<Write> writes;  ///< Those that the host has not waited for. The streams' lock guards them.
};

c10::Allocator* device_allocator();
std::shared_ptr<Memory> memory_of(const c10::Storage& storage);

/// A device storage that takes over the bytes of a CPU storage.
c10::Storage adopt(c10::Storage host);

/// Brings a device storage up to date, if a CPU kernel has resized the storage behind it.
void follow_resize(const c10::Storage& storage);
void resize(const c10::Storage& storage, std::size_t bytes);

/// Until `close_pool`, marks what this thread allocates, or what any does.
void open_pool(bool for_all_threads);

/// How many of the marked blocks are alive, other than those at the addresses `outputs`.
std::int64_t close_pool(std::span<void* const> outputs);

}  // namespace sim
