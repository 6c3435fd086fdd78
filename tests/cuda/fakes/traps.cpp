#include "tests/cuda/fixtures/traps.h"

#include <cstdlib>

#include "tests/cuda/fakes/driver.h"

namespace culprit::testing {
namespace {

CUresult outcome_of(bool fail) { return fail ? CUDA_ERROR_ASSERT : CUDA_SUCCESS; }

}  // namespace

bool start_cuda() {
  driver::start();
  return true;
}

void launch_harmless() { driver::launch("harmless"); }

void launch_asserting(bool fail) { driver::launch("asserting", outcome_of(fail)); }

void launch_wild_write() { driver::launch("wild_write", CUDA_ERROR_ILLEGAL_ADDRESS); }

void launch_as_graph(bool fail) {
  driver::begin_capture(nullptr);
  launch_asserting(fail);
  if (driver::end_capture(nullptr) != CUDA_SUCCESS) std::abort();
  driver::launch_graph(outcome_of(fail));
}

int wait_for_device() { return driver::wait_for_context(); }

}  // namespace culprit::testing
