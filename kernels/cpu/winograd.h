#pragma once

#include "kernels/cpu/conv_plans.h"
#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {

/// Computes a 3x3 convolution with a quarter of the multiplications, by Winograd's method F(4x4, 3x3).
/// Returns false, leaving the result to a direct method, for a shape on which that would not pay, and for a
/// result that is not finite: the method smears a NaN over its tile and turns infinities into NaN.
bool try_winograd(Device& device, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry);

/// About as many multiply-adds as a pass takes the time of, for so many input channels.
std::int64_t winograd_cost(std::int64_t inputs, const Array& out);

}  // namespace culprit::kernels::cpu
