// The smooth activations that large models spend their time in.
#pragma once

#include "kernels/cpu/map_shortcuts.h"

namespace culprit::kernels::cpu {

/// Computes SiLU, GELU or the gradient of one, for any values, in about half the instructions of the portable
/// formula. Returns false for any other op.
bool compute_activation(const Block<float>& block);

}  // namespace culprit::kernels::cpu
