#pragma once

#include "kernels/gpu.h"

namespace culprit::kernels::cuda {

GpuSurvey survey();

/// `found` is a survey without a problem.
std::unique_ptr<Backend> make_backend(const GpuSurvey& found, const GpuOptions& options);

}  // namespace culprit::kernels::cuda
