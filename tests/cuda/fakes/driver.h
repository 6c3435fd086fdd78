// A make-believe CUDA driver. Like the real one it reports each call to CUPTI, and tells of a kernel's
// trap only at the next wait. Its kernels do nothing but end in the given error.
#pragma once

#include <cuda.h>

#include <string>
#include <vector>

namespace culprit::testing::driver {

/// Starts afresh, loads the injection library if one is named, and then the fixtures' module.
void start();

/// The address of the name serves as the kernel's handle.
void launch(const char* kernel, CUresult outcome = CUDA_SUCCESS, CUstream stream = nullptr);
/// Through cuLaunchKernelEx, in a program whose default stream is per thread.
void launch_per_thread(const char* kernel);
void begin_capture(CUstream stream);
/// Fails if something has waited during the capture.
CUresult end_capture(CUstream stream);
void launch_graph(CUresult outcome);
CUresult wait_for_context();

/// While this is set, the simulated GPU does not run culprit's own kernels, and adds each one's blocks to it.
extern std::vector<std::int64_t>* dry_run;

/// The trap that a wait has noticed, if any.
CUresult sticky_error();

/// The arguments of each call of cuStreamSynchronize.
const std::vector<CUstream>& waits();

}  // namespace culprit::testing::driver
