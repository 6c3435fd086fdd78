#pragma once

#include "kernels/cpu/conv_plans.h"
#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {

/// Computes a 2-D convolution in which each channel has one filter of its own, 3, 5 or 7 wide, with a stride
/// of 1 or 2 along the rows; and the weight's gradient for any width. Returns false for any other.
bool try_depthwise(Device& device, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry);

}  // namespace culprit::kernels::cpu
