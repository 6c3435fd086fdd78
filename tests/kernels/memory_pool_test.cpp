#include "kernels/cpu/memory_pool.h"

#include <cstring>

#include "tests/support/catch.h"

namespace culprit::kernels::cpu {
namespace {

TEST_CASE("blocks are aligned, and keep their contents while others come, grow and go") {
  MemoryPool pool;
  std::vector<std::span<char>> kept;
  for (std::size_t bytes = 0; bytes < 40'000'000; bytes += bytes / 4 + 7) {
    auto* passing = static_cast<char*>(pool.allocate(bytes));
    CHECK(reinterpret_cast<std::uintptr_t>(passing) % 64 == 0);
    const std::size_t size = bytes % 9000 + 1;
    std::memset(kept.emplace_back(static_cast<char*>(pool.allocate(size)), size).data(), 7, size);
    std::memset(passing, 1, bytes);
    pool.release(passing, bytes);
  }
  for (const std::span<char> block : kept) {
    CHECK(std::ranges::count(block, 7) == block.size());
    pool.release(block.data(), block.size());
  }
}

TEST_CASE("a request that no machine can meet throws") {
  CHECK_THROWS_AS(MemoryPool().allocate(std::size_t{1} << 60), std::bad_alloc);
}

}  // namespace
}  // namespace culprit::kernels::cpu
