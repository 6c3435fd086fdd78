#pragma once

#include <cstddef>

namespace culprit::engine {

/// The bytes that tensors take, or in a shapes-only run would take.
struct MemoryUsage {
  std::size_t now = 0;
  std::size_t peak = 0;
};

inline thread_local MemoryUsage memory_usage;

}  // namespace culprit::engine
