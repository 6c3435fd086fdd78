// What Python calls, through ctypes. As ops, these would show up in the program that is being watched.

#include "generator.h"
#include "process.h"
#include "streams.h"

#pragma GCC visibility push(default)
extern "C" {

const void* sim_counters() { return &sim::counters; }
void* sim_philox() { return &sim::default_philox(); }
bool sim_is_initialized() { return sim::is_initialized(); }
bool sim_is_bad_fork() { return sim::is_bad_fork(); }
void sim_set_latency(std::int64_t launches, double seconds) { sim::set_latency(launches, seconds); }
void sim_open_pool(bool for_all_threads) { sim::open_pool(for_all_threads); }
std::int64_t sim_close_pool(void* const* outputs, std::size_t count) {
  return sim::close_pool({outputs, count});
}
}
#pragma GCC visibility pop
