#include "cli/device.h"

#include "engine/config/input_error.h"

namespace culprit::cli {

std::vector<Option> DeviceOptions::options() {
  return {
      {"--device NAME", &device, "Where to run (default: auto)", {"auto", "cpu", "cuda"}},
      {.name = "--threads N",
       .target = &threads,
       .help = "CPU threads (default: all cores)",
       .least = 1,
       .most = 1024},
  };
}

std::unique_ptr<kernels::Backend> open_device(const DeviceOptions& options) {
  if (options.device == "cuda")
    throw engine::InputError("this build has no CUDA backend", "use --device cpu");
  return kernels::make_cpu_backend(static_cast<int>(options.threads.value_or(0)));
}

}  // namespace culprit::cli
