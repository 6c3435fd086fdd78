#pragma once

#include "kernels/portable/body.h"

namespace culprit::kernels::cpu {

using portable::Index;

/// How many threads are worth waking for `count` items of about `cost` simple operations each.
int threads_for(Index count, Index cost);

void run_shares(Index count, int threads, const void* work, void (*call)(const void*, Index, Index));

/// Calls work(first, last) on consecutive shares of [0, count), one for each thread. It must not throw.
template <class Work>
void parallel_for(Index count, Index cost, const Work& work) {
  run_shares(count, threads_for(count, cost), &work, [](const void* erased, Index first, Index last) {
    (*static_cast<const Work*>(erased))(first, last);
  });
}

/// Calls work(share) for each share below `threads`, side by side.
template <class Work>
void each_share(Index threads, const Work& work) {
  run_shares(threads, threads, &work,
             [](const void* erased, Index share, Index) { (*static_cast<const Work*>(erased))(share); });
}

int thread_count();
/// Below thread_count(), and 0 outside parallel work.
int thread_number();

}  // namespace culprit::kernels::cpu
