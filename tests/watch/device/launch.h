// Sends work to the current stream, or into the graph that the stream is being captured in.
#pragma once

#include <functional>

#include "work.h"

namespace sim {

/// Does the arithmetic, and adds what came of it to the work.
using Compute = std::function<void(Work&)>;

/// Calls `compute` at once. A graph keeps `replay`, which must therefore hold no device tensor.
void launch(Work work, const Compute& compute, const Compute& replay);
inline void launch(Work work, const Compute& compute) { launch(std::move(work), compute, compute); }

/// Blocks the host until the current stream is idle.
void wait_for_stream();

bool is_capturing(c10::StreamId stream);
void join_capture(c10::StreamId stream);

/// Throws, and invalidates the capture, if any stream is being captured.
void refuse_during_capture();

}  // namespace sim
