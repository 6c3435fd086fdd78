#include "kernels/cuda/memory.h"

#include <algorithm>
#include <cstdint>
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

Pool::Pool(CommandStream& commands) : commands_(commands), pool_(create_pool) {
  // By default a pool hands its free memory back at every wait, which is once a step.
  std::uint64_t kept = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept));
}

void* Pool::allocate(std::size_t bytes) {
  constexpr std::size_t kSlack = 256 << 20;
  void* memory = nullptr;
  if (std::vector<void*>& idle = by_size_[bytes].idle; !idle.empty()) {
    std::ranges::pop_heap(idle, std::greater());
    memory = idle.back();
    idle.pop_back();
  } else {
    // Sizes that keep changing would otherwise leave blocks of every size.
    if (held_bytes_ > 2 * most_used_bytes_ + kSlack) trim();
    memory = allocate_anew(bytes);
    if (memory == nullptr) {
      trim();
      memory = allocate_anew(bytes);
    }
    if (memory == nullptr) throw OutOfDeviceMemory(format_bytes(bytes));
  }
  most_used_bytes_ = std::max(most_used_bytes_, used_bytes_ += bytes);
  return memory;
}

void* Pool::allocate_anew(std::size_t bytes) {
  Blocks& blocks = by_size_[bytes];
  blocks.idle.reserve(std::bit_ceil(blocks.count + 1));
  void* memory = nullptr;
  const cudaError_t result =
      cudaMallocFromPoolAsync(&memory, std::max<std::size_t>(bytes, 1), pool_, commands_.stream());
  if (result == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(result);
  ++blocks.count;
  held_bytes_ += bytes;
  return memory;
}

void Pool::release(void* memory, std::size_t bytes) noexcept {
  std::vector<void*>& idle = by_size_.find(bytes)->second.idle;
  idle.push_back(memory);
  std::ranges::push_heap(idle, std::greater());
  used_bytes_ -= bytes;
}

void Pool::trim() {
  commands_.flush();
  free_idle_blocks();
  std::erase_if(by_size_, [](const auto& sized) { return sized.second.count == 0; });
}

void Pool::free_idle_blocks() noexcept {
  for (auto& [bytes, blocks] : by_size_) {
    // It fails only after a trap, which the next checked call reports.
    for (void* memory : blocks.idle) cudaFreeAsync(memory, commands_.stream());
    blocks.count -= blocks.idle.size();
    blocks.idle.clear();
  }
  held_bytes_ = used_bytes_;
}

}  // namespace culprit::kernels::cuda
