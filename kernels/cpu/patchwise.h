#pragma once

#include "kernels/cpu/conv_plans.h"
#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {

/// Computes a 2-D convolution as a matrix product of the filters with the patches that they cover. Returns
/// false where that would not pay, and where a NaN or an infinity has met the zeros that stand for the
/// padding.
bool try_patchwise(Device& device, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry);

}  // namespace culprit::kernels::cpu
