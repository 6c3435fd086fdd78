#pragma once

#include "kernels/portable/body.h"

namespace culprit::kernels::cpu {

using portable::Index;

/// to[c * to_pitch + r] = from[r * from_pitch + c], on the calling thread.
void transpose(float* to, Index to_pitch, const float* from, Index from_pitch, Index rows, Index columns);

}  // namespace culprit::kernels::cpu
