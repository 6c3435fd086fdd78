// A program with PyTorch and an extension. Each argument is a step, or a library to load.
#include <dlfcn.h>

#include <cstdio>
#include <span>
#include <string_view>

#include "tests/cuda/fakes/driver.h"
#include "tests/cuda/fakes/torch.h"
#include "tests/cuda/fixtures/traps.h"

int main(int argc, char** argv) {
  using namespace culprit::testing;
  start_cuda();
  for (const std::string_view step : std::span(argv + 1, argc - 1)) {
    if (step.ends_with(".so") && dlopen(step.data(), RTLD_NOW) == nullptr) return 2;
    if (step.starts_with("torch-")) launch_from_pytorch(step.ends_with("fail"));
    if (step.starts_with("extension-")) launch_asserting(step.ends_with("fail"));
    if (step.starts_with("graph-")) launch_as_graph(step.ends_with("fail"));
  }
  std::printf("%zu waits\n", driver::waits().size());
  return wait_for_device() != 0;
}
