#include "memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <cstring>
#include <mutex>
#include <set>
#include <thread>

#include "process.h"

namespace sim {
namespace {

/// No process can map an address with this bit.
constexpr std::uintptr_t kOutOfReach = std::uintptr_t{1} << 62;
/// CUDA's caching allocator rounds every request up to a multiple of this.
constexpr std::int64_t kGranule = 512;

/// An allocation. A graph may keep the memory after the block is freed, as its private pool does on CUDA.
struct Block {
  std::shared_ptr<Memory> memory;
  void* address;
  std::int64_t bytes;
};

struct Pool {
  std::thread::id thread;
  bool is_for_all_threads;
  std::set<void*> addresses;
};

std::mutex blocks_mutex;
std::optional<Pool> pool;

void free_block(void* context) {
  if (is_bad_fork()) return;
  const std::unique_ptr<Block> block(static_cast<Block*>(context));
  const std::lock_guard lock(blocks_mutex);
  counters.allocated_bytes -= block->bytes;
  if (pool) pool->addresses.erase(block->address);
}

c10::DataPtr new_block(std::shared_ptr<Memory> memory) {
  initialize();
  const std::int64_t bytes = (memory->host.nbytes() + kGranule - 1) / kGranule * kGranule;
  const auto host_address = reinterpret_cast<std::uintptr_t>(memory->host.data());
  void* address = bytes == 0 ? nullptr : reinterpret_cast<void*>(host_address | kOutOfReach);

  const std::lock_guard lock(blocks_mutex);
  counters.peak_bytes = std::max<std::int64_t>(counters.peak_bytes, counters.allocated_bytes += bytes);
  if (pool && bytes != 0 && (pool->is_for_all_threads || pool->thread == std::this_thread::get_id())) {
    pool->addresses.insert(address);
  }
  return {address, new Block{std::move(memory), address, bytes}, free_block, kDevice};
}

std::shared_ptr<Memory> new_memory(std::size_t bytes) {
  c10::Storage host(c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator(), /*resizable=*/true);
  if (bytes != 0) std::memset(host.mutable_data(), kGarbage, bytes);
  return std::make_shared<Memory>(Memory{std::move(host)});
}

struct DeviceAllocator final : c10::DeviceAllocator {
  c10::DataPtr allocate(std::size_t bytes) override { return new_block(new_memory(bytes)); }
  void copy_data(void*, const void*, std::size_t) const override {
    TORCH_CHECK(false, "sim has no lazy clones");
  }
  bool initialized() override { return is_initialized(); }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void resetPeakStats(c10::DeviceIndex) override { counters.peak_bytes = counters.allocated_bytes.load(); }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0].current = counters.allocated_bytes;
    stats.allocated_bytes[0].peak = counters.peak_bytes;
    return stats;
  }
};

}  // namespace

c10::Allocator* device_allocator() {
  static auto* allocator = new DeviceAllocator;
  return allocator;
}

std::shared_ptr<Memory> memory_of(const c10::Storage& storage) {
  const auto* block = storage.data_ptr().cast_context<Block>(free_block);
  TORCH_CHECK(block != nullptr, "this storage was not allocated by sim");
  return block->memory;
}

c10::Storage adopt(c10::Storage host) {
  const std::size_t bytes = host.nbytes();
  return {c10::Storage::use_byte_size_t(), bytes,
          new_block(std::make_shared<Memory>(Memory{std::move(host)})), device_allocator(),
          /*resizable=*/true};
}

void follow_resize(const c10::Storage& storage) {
  const std::shared_ptr<Memory> memory = memory_of(storage);
  if (memory->host.nbytes() == storage.nbytes()) return;
  storage.set_data_ptr_noswap(new_block(memory));
  storage.set_nbytes(memory->host.nbytes());
}

void resize(const c10::Storage& storage, std::size_t bytes) {
  const std::shared_ptr<Memory> memory = new_memory(bytes);
  if (const std::size_t kept = std::min(bytes, storage.nbytes()); kept != 0) {
    std::memcpy(memory->host.mutable_data(), memory_of(storage)->host.data(), kept);
  }
  storage.set_data_ptr_noswap(new_block(memory));
  storage.set_nbytes(bytes);
}

void open_pool(bool for_all_threads) {
  const std::lock_guard lock(blocks_mutex);
  pool = Pool{std::this_thread::get_id(), for_all_threads};
}

std::int64_t close_pool(std::span<void* const> outputs) {
  const std::lock_guard lock(blocks_mutex);
  std::set<void*> strays = std::exchange(pool, std::nullopt)->addresses;
  for (void* output : outputs) strays.erase(output);
  return std::ssize(strays);
}

}  // namespace sim
