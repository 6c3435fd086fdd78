#pragma once

#include "kernels/cpu/conv_plans.h"

namespace culprit::kernels::cpu {

/// Computes a 2-D convolution in which each channel has one filter of its own. oneDNN's takes up to ten times
/// as long for the gradient of a filter over 3x3. Returns false for any other kind of convolution.
bool try_depthwise(Backend& backend, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry);

}  // namespace culprit::kernels::cpu
