#pragma once

#include "kernels/cpu/conv_plans.h"
#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {

/// Computes a 2-D convolution with a filter wider than 3, such as a 5x5 one or a stem of 7x7 with stride 2,
/// by Winograd's method. Returns false where that would not pay, and where try_winograd() does.
bool try_wide_filters(Device& device, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry);

}  // namespace culprit::kernels::cpu
