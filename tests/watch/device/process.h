// What the device knows of its process: whether it may be used there, and how much it has been.
#pragma once

#include <atomic>
#include <cstdint>

namespace sim {

/// In the order of `Counters` in __init__.py, which says what they mean.
struct Counters {
  std::atomic<std::int64_t> launches, waits, bytes_read, allocated_bytes, peak_bytes, hazards,
      calls_after_error;
};
inline Counters counters;

/// Precedes every use of the device. Throws in a bad fork.
void initialize();
bool is_initialized();

/// Whether this process was forked from one that had initialised the device.
bool is_bad_fork();
void refuse_bad_fork();

}  // namespace sim
