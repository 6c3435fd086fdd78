#include "engine/data/resample.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace culprit::engine {
namespace {

/// The weights of the source pixels, from `first` on, that make one pixel of the result.
struct Taps {
  int first;
  std::vector<float> weights;
};

std::vector<Taps> triangle_filter(int from, int to) {
  const double scale = static_cast<double>(from) / to, radius = std::max(scale, 1.0);
  std::vector<Taps> filter;
  for (int i = 0; i < to; ++i) {
    const double centre = (i + 0.5) * scale;
    Taps& taps = filter.emplace_back(Taps{std::max(0, static_cast<int>(std::floor(centre - radius + 0.5)))});
    for (int j = taps.first; j < from && j + 0.5 < centre + radius; ++j) {
      taps.weights.push_back(static_cast<float>(1 - std::abs(j + 0.5 - centre) / radius));
    }
    const float total = std::accumulate(taps.weights.begin(), taps.weights.end(), 0.0F);
    for (float& weight : taps.weights) weight /= total;
  }
  return filter;
}

/// Pillow's steps, with their rounding, which decides the pixels that fall on a boundary.
std::vector<std::size_t> nearest_sources(int from, int to) {
  const double scale = static_cast<double>(from) / to;
  std::vector<std::size_t> sources(to);
  double centre = scale / 2;
  for (std::size_t& source : sources) {
    source = static_cast<std::size_t>(centre);
    centre += scale;
  }
  return sources;
}

void blend_rows(const Image& image, const Taps& taps, std::vector<float>& row) {
  std::ranges::fill(row, 0.0F);
  const std::uint16_t* source = &image.values[taps.first * row.size()];
  for (const float weight : taps.weights) {
    for (std::size_t i = 0; i < row.size(); ++i) row[i] += weight * static_cast<float>(source[i]);
    source += row.size();
  }
}

}  // namespace

std::vector<float> resample_colors(const Image& image, int channels, int height, int width) {
  const std::vector<Taps> down = triangle_filter(image.height, height),
                          across = triangle_filter(image.width, width);
  const std::size_t plane = std::size_t{1} * height * width;
  std::vector<float> sample(channels * plane), row(std::size_t{1} * image.width * image.channels);
  for (std::size_t y = 0; y < height; ++y) {
    blend_rows(image, down[y], row);
    for (std::size_t x = 0; x < width; ++x) {
      float color[3] = {};
      const float* source = &row[across[x].first * image.channels];
      for (const float weight : across[x].weights) {
        for (int c = 0; c < image.channels; ++c) color[c] += weight * *source++;
      }
      if (channels < image.channels) color[0] = 0.299F * color[0] + 0.587F * color[1] + 0.114F * color[2];
      for (int c = 0; c < channels; ++c) {
        // Rounding must not pass 1, which binary cross-entropy would assert on.
        sample[c * plane + y * width + x] =
            std::min(color[image.channels == 1 ? 0 : c] / static_cast<float>(image.white), 1.0F);
      }
    }
  }
  return sample;
}

std::vector<std::int64_t> resample_indices(const Image& image, int height, int width) {
  const std::vector<std::size_t> columns = nearest_sources(image.width, width);
  std::vector<std::int64_t> sample;
  sample.reserve(std::size_t{1} * height * width);
  for (const std::size_t y : nearest_sources(image.height, height)) {
    for (const std::size_t x : columns)
      sample.push_back(image.values[(y * image.width + x) * image.channels]);
  }
  return sample;
}

}  // namespace culprit::engine
