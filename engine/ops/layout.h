// PyTorch's memory formats. A format is its name as text, such as "torch.channels_last", or None.
#pragma once

#include "engine/values/value.h"

namespace culprit::engine::ops {

inline constexpr const char* kMemoryFormats[] = {"contiguous_format", "channels_last", "channels_last_3d",
                                                 "preserve_format"};

/// An uninitialised tensor of the model's shape. None keeps the model's order of axes.
Tensor empty_in_format(const Tensor& model, DType dtype, const Value& format);

}  // namespace culprit::engine::ops
