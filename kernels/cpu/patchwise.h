#pragma once

#include "kernels/cpu/conv_plans.h"

namespace culprit::kernels::cpu {

/// Computes a 2-D convolution whose windows neither overlap nor reach into padding, such as a 1x1 one or a
/// patch embedding, as one matrix product. Returns false for any other, and where that would not pay.
bool try_patchwise(Backend& backend, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry);

}  // namespace culprit::kernels::cpu
