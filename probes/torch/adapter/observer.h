// The RecordFunction callbacks, which turn PyTorch's events into calls and show them to the probes.
#pragma once

#include <atomic>

#include "graph.h"

namespace culprit::adapter::observer {

void start();

/// While this is above 0, no event is looked at. A CUDA graph that is being captured must not get our ops.
inline std::atomic<int> pauses = 0;

/// Whether this thread is inside a backward pass.
bool in_backward();

/// The node that raised an exception in the last backward pass.
inline std::optional<Forward> failed_node;

}  // namespace culprit::adapter::observer
