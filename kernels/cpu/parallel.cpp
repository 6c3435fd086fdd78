#include "kernels/cpu/parallel.h"

#include <omp.h>

#include <algorithm>

namespace culprit::kernels::cpu {

int threads_for(Index count, Index cost) {
  constexpr Index kLeastWork = 16384;  // A few times the cost of waking a thread.
  const Index useful = std::min(count, count * cost / kLeastWork);
  return useful < 2 || omp_in_parallel() != 0 ? 1 : std::min<Index>(useful, omp_get_max_threads());
}

void run_shares(Index count, int threads, const void* work, void (*call)(const void*, Index, Index)) {
  if (count == 0) return;
  if (threads == 1) return call(work, 0, count);
    // Always the whole team, since OpenMP ends the threads that a smaller one leaves out.
#pragma omp parallel for schedule(static, 1)
  for (int share = 0; share < threads; ++share)
    call(work, count * share / threads, count * (share + 1) / threads);
}

int thread_count() { return omp_get_max_threads(); }
int thread_number() { return omp_get_thread_num(); }

}  // namespace culprit::kernels::cpu
