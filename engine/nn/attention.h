#pragma once

#include "engine/nn/layer.h"

namespace culprit::engine {

/// Whether PyTorch would give this self-attention to its fused inference kernels. That changes results: there
/// a fully masked row is NaN, and any mask entry but 0 blocks. `owner` is the module that would be fused.
bool takes_fast_path(Module& owner, const Layer& attention, const Tensor& input);

}  // namespace culprit::engine
