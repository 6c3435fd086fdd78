#include "kernels/cuda/transfers.h"

#include <cstring>

#include "kernels/layout.h"

namespace culprit::kernels::cuda {
namespace {

/// Up to this, a kernel that reaches across the bus is done before a copy engine would have started.
constexpr std::size_t kSmallBytes = 64 << 10;
constexpr std::size_t kPieceBytes = 2 << 20;

std::byte* at(void* memory, std::size_t offset) { return static_cast<std::byte*>(memory) + offset; }

}  // namespace

void copy_bytes(const Queue& queue, void* to, const void* from, std::size_t bytes) {
  const std::uintptr_t ends =
      reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from) | bytes;
  const DType word = ends % 8 == 0 ? DType::Int64 : ends % 4 == 0 ? DType::Int32 : DType::UInt8;
  const Dims shape{static_cast<std::int64_t>(bytes / size_of(word))};
  launch_own(queue, Copy{contiguous_array(to, word, shape), contiguous_array(from, word, shape)});
}

std::size_t Transfers::reserve(std::size_t bytes) {
  constexpr std::size_t kAlignment = 256;
  bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  if (waits_ == queue_.commands.waits() && used_ + bytes > capacity_) queue_.commands.wait();
  if (2 * bytes > capacity_) {
    queue_.commands.wait();
    // Room for a batch and the next, and for the small columns of both.
    const std::size_t wanted = 2 * std::max(bytes + bytes / 8, kPieceBytes);
    capacity_ = 0;
    pinned_.emplace(cudaMallocHost, wanted);
    landing_.emplace(cudaMalloc, wanted);
    capacity_ = wanted;
  }
  if (std::exchange(waits_, queue_.commands.waits()) != queue_.commands.waits()) used_ = 0;
  return std::exchange(used_, used_ + bytes);
}

void Transfers::upload(void* to, const void* from, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes; done += kPieceBytes) {
    const std::size_t size = std::min(kPieceBytes, bytes - done);
    upload_from(at(to, done), size,
                [&](std::byte* pinned) { std::memcpy(pinned, static_cast<const char*>(from) + done, size); });
  }
}

void Transfers::upload_from(void* to, std::size_t bytes, const std::function<void(std::byte*)>& write) {
  const std::size_t offset = reserve(std::max<std::size_t>(bytes, 1));
  std::byte* pinned = at(*pinned_, offset);
  if (bytes <= kSmallBytes) {
    write(pinned);
    return copy_bytes(queue_, to, pinned, bytes);
  }
  // The bytes cross the bus while the device computes. Queued kernels may still be reading `to`, so they
  // land elsewhere, and move on from there in order.
  queue_.commands.flush();
  write(pinned);
  check(cudaMemcpyAsync(at(*landing_, offset), pinned, bytes, cudaMemcpyHostToDevice, transfer_));
  check(cudaEventRecord(landed_, transfer_));
  check(cudaStreamWaitEvent(queue_.commands.stream(), landed_, cudaEventWaitDefault));
  copy_bytes(queue_, to, at(*landing_, offset), bytes);
}

void Transfers::download(void* to, const void* from, std::size_t bytes) {
  if (bytes > kSmallBytes) {
    queue_.commands.flush();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, queue_.commands.stream()));
    return queue_.commands.wait();
  }
  const std::size_t offset = reserve(std::max<std::size_t>(bytes, 1));
  copy_bytes(queue_, at(*pinned_, offset), from, bytes);
  queue_.commands.wait();
  std::copy_n(at(*pinned_, offset), bytes, static_cast<std::byte*>(to));
}

}  // namespace culprit::kernels::cuda
