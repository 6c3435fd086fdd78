#include "kernels/cpu/thread_scratch.h"

#include <algorithm>

#include "kernels/cpu/parallel.h"
#include "tests/support/catch.h"

namespace culprit::kernels::cpu {
namespace {

TEST_CASE("a thread's scratch stays where it is until more is wanted, and overlaps no other's") {
  ThreadScratch scratch;
  const Matrix<float> first = scratch.rows<float>(1000);
  const Matrix<double> fewer = scratch.rows<double>(10);
  const Index last = thread_count() - 1;
  CHECK(static_cast<void*>(fewer.row(last)) == first.row(last));

  const Matrix<Index> more = scratch.rows<Index>(300'001);
  REQUIRE(more.rows == thread_count());
  for (Index thread = 0; thread <= last; ++thread) std::fill_n(more.row(thread), more.columns, thread);
  for (Index thread = 0; thread <= last; ++thread)
    CHECK(std::count(more.row(thread), more.row(thread) + more.columns, thread) == 300'001);
}

}  // namespace
}  // namespace culprit::kernels::cpu
