// The inside of a kernel: PyTorch's CPU kernel, or a stand-in where the CPU has none that would do.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace sim {

bool has_stand_in(std::string_view name);

/// Runs an op on CPU tensors, with the device's random numbers, and returns its results.
torch::jit::Stack compute_on_host(const c10::OperatorHandle& op, torch::jit::Stack arguments);

}  // namespace sim
