#include "streams.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <mutex>

#include "process.h"

namespace sim {
namespace {

using Time = std::chrono::steady_clock;

struct Queued {
  Mark mark;
  Download download;
};

struct Timeline {
  std::mutex mutex;
  std::array<Mark, kStreams> ends;
  Clock landed{};
  Clock seen_by_host{};  ///< What has landed by luck orders nothing, so it is not in here.
  std::list<Queued> queue;
  std::optional<Mark> failed_assert;
  bool has_raised = false;
  std::int64_t latency_in_launches = 64;
  std::chrono::duration<double> latency{0.05};
};
Timeline& timeline = *new Timeline;  // Never destroyed, as exit handlers may still use the device.

bool covers(const Clock& later, const Clock& earlier) {
  return std::ranges::equal(later, earlier, std::greater_equal());
}

void advance(Clock& clock, const Clock& to) {
  for (int stream = 0; stream < kStreams; ++stream) clock[stream] = std::max(clock[stream], to[stream]);
}

bool is_due(const Mark& mark) {
  return counters.launches - mark.launches >= timeline.latency_in_launches ||
         Time::now() - mark.time >= timeline.latency;
}

void land(const Clock& clock) {
  advance(timeline.landed, clock);
  std::erase_if(timeline.queue, [](const Queued& queued) {
    if (!covers(timeline.landed, queued.mark.clock)) return false;
    std::memcpy(queued.download.destination, queued.download.bytes.data(), queued.download.bytes.size());
    return true;
  });
}

void show_to_host(const Mark& mark) {
  land(mark.clock);
  advance(timeline.seen_by_host, mark.clock);
}

[[noreturn]] void raise_assert() {
  while (!timeline.queue.empty()) land(timeline.queue.front().mark.clock);
  if (std::exchange(timeline.has_raised, true)) ++counters.calls_after_error;
  TORCH_CHECK(false, "sim error: device-side assert triggered");
}

/// Begins every call.
std::unique_lock<std::mutex> enter() {
  initialize();
  std::unique_lock lock(timeline.mutex);
  while (!timeline.queue.empty() && is_due(timeline.queue.front().mark))
    land(timeline.queue.front().mark.clock);
  if (timeline.has_raised || (timeline.failed_assert && is_due(*timeline.failed_assert))) raise_assert();
  return lock;
}

bool is_hazard(const Access& read, const Clock& reader) {
  return std::ranges::any_of(read.memory->writes, [&](const Memory::Write& write) {
    const bool overlaps = write.bytes.begin < read.bytes.end && read.bytes.begin < write.bytes.end;
    return overlaps && write.position > reader[write.stream];
  });
}

void note_write(const Access& write, std::int64_t position) {
  std::erase_if(write.memory->writes, [&](const Memory::Write& old) {
    const bool is_overwritten = write.bytes.begin <= old.bytes.begin && old.bytes.end <= write.bytes.end;
    return is_overwritten || old.position <= timeline.seen_by_host[old.stream];
  });
  write.memory->writes.push_back({write.bytes, current_stream, position});
}

}  // namespace

void set_latency(std::int64_t launches, double seconds) {
  const std::lock_guard lock(timeline.mutex);
  timeline.latency_in_launches = launches;
  timeline.latency = std::chrono::duration<double>(seconds);
}

void admit() { enter(); }

void enqueue(Work work) {
  const std::lock_guard lock(timeline.mutex);
  Mark& end = timeline.ends[current_stream];
  advance(end.clock, timeline.seen_by_host);
  const std::int64_t position = ++end.clock[current_stream];
  end.launches = counters.launches += work.launches;
  end.time = Time::now();

  counters.bytes_read += work.bytes_read;
  for (const Access& read : work.reads) counters.hazards += is_hazard(read, end.clock);
  for (const Access& write : work.writes) note_write(write, position);

  if (timeline.failed_assert) return;
  for (Download& download : work.downloads) timeline.queue.push_back({end, std::move(download)});
  if (work.asserts) timeline.failed_assert = end;
}

Mark end_of(c10::StreamId stream) {
  initialize();
  const std::lock_guard lock(timeline.mutex);
  return timeline.ends[stream];
}

Mark end_of_all_streams() {
  Mark all;
  for (int stream = 0; stream < kStreams; ++stream) advance(all.clock, end_of(stream).clock);
  return all;
}

void order_after(const Mark& mark, c10::StreamId stream) {
  const auto lock = enter();
  Mark& end = timeline.ends[stream];
  advance(end.clock, mark.clock);
  end.launches = std::max(end.launches, mark.launches);
  end.time = std::max(end.time, mark.time);
}

bool has_landed(const Mark& mark) {
  const auto lock = enter();
  if (!covers(timeline.landed, mark.clock) && !is_due(mark)) return false;
  show_to_host(mark);
  return true;
}

void wait_for(const Mark& mark) {
  const auto lock = enter();
  ++counters.waits;
  if (timeline.failed_assert) raise_assert();
  show_to_host(mark);
}

void finish_stream() {
  const std::lock_guard lock(timeline.mutex);
  show_to_host(timeline.ends[current_stream]);
}

std::vector<char> read_pinned(const char* begin, std::size_t size) {
  const std::lock_guard lock(timeline.mutex);
  std::vector<char> bytes(begin, begin + size);
  for (const auto& [mark, download] : timeline.queue) {
    const char* first = std::max<const char*>(begin, download.destination);
    const char* last = std::min<const char*>(begin + size, download.destination + download.bytes.size());
    if (first >= last || !covers(timeline.ends[current_stream].clock, mark.clock)) continue;
    std::memcpy(&bytes[first - begin], &download.bytes[first - download.destination], last - first);
  }
  return bytes;
}

}  // namespace sim
