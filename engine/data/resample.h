// From a decoded image to one sample of a column, resized as Pillow does it.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/data/image.h"

namespace culprit::engine {

/// [channels, height, width] in 0..1. Bilinear, and averaging when it shrinks.
std::vector<float> resample_colors(const Image& image, int channels, int height, int width);

/// [height, width] from the first channel, by nearest neighbour, so that no new class appears.
std::vector<std::int64_t> resample_indices(const Image& image, int height, int width);

}  // namespace culprit::engine
