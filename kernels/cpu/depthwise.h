#pragma once

#include "kernels/cpu/conv_plans.h"

namespace culprit::kernels::cpu {

/// Computes the weight's gradient of a 2-D convolution in which each channel has one filter of its own, wider
/// than 3. oneDNN has fast code only for narrower ones. Returns false for any other convolution or pass.
bool try_depthwise(Backend& backend, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry);

}  // namespace culprit::kernels::cpu
