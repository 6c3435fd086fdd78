// When work lands. Kernels compute at their launch, and whatever the host could see of that is held back: a
// copy to pinned memory, the answer to a query, an assert. Once that has surfaced, launches, waits and
// queries all throw.
#pragma once

#include <c10/core/Stream.h>

#include <array>
#include <chrono>

#include "work.h"

namespace sim {

/// Stream 0 is the default. The others are handed out in turn, as from CUDA's pool.
constexpr int kStreams = 33;
inline thread_local c10::StreamId current_stream = 0;

/// A vector clock: for each stream, how many of its launches come before some point.
using Clock = std::array<std::int64_t, kStreams>;

/// A point in a stream, and when the host put it there.
struct Mark {
  Clock clock{};
  std::int64_t launches = 0;
  std::chrono::steady_clock::time_point time;
};

/// Work that nothing waits for lands after this many more launches, or else this much time.
void set_latency(std::int64_t launches, double seconds);

/// Precedes a launch: lands what is due, which may be an assert.
void admit();
void enqueue(Work work);

Mark end_of(c10::StreamId stream);
Mark end_of_all_streams();

/// Puts the stream's later work after `mark`.
void order_after(const Mark& mark, c10::StreamId stream);
bool has_landed(const Mark& mark);
void wait_for(const Mark& mark);

/// Lands what the current stream has been given since a wait, as part of that wait.
void finish_stream();

/// Pinned memory as the current stream would read it, which is after its earlier downloads.
std::vector<char> read_pinned(const char* begin, std::size_t size);

}  // namespace sim
