// From a decoded image to one sample of a column, resized as Pillow does it.
#pragma once

#include <cstdint>

#include "engine/data/image.h"

namespace culprit::engine {

/// Writes [channels, height, width] in 0..1. Bilinear, and averaging when it shrinks.
void resample_colors(const Image& image, int channels, int height, int width, float* out);

/// Writes [height, width] from the first channel, by nearest neighbour, so that no new class appears.
void resample_indices(const Image& image, int height, int width, std::int64_t* out);

}  // namespace culprit::engine
