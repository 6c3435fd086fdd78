#include "engine/data/resample.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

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

/// One vector register. The lanes beyond an image's channels hold its next values, and are not used.
using Color = std::array<float, 4>;

void blend_rows(const Image& image, const Taps& taps, std::span<float> row) {
  std::ranges::fill(row, 0.0F);
  const std::uint16_t* source = &image.values[taps.first * row.size()];
  for (const float weight : taps.weights) {
    for (std::size_t i = 0; i < row.size(); ++i) row[i] += weight * static_cast<float>(source[i]);
    source += row.size();
  }
}

Color blend_pixels(const float* row, std::size_t channels, const Taps& taps) {
  Color color{};
  const float* source = row + taps.first * channels;
  for (const float weight : taps.weights) {
    for (std::size_t c = 0; c < color.size(); ++c) color[c] += weight * source[c];
    source += channels;
  }
  return color;
}

float gray_of(const Color& color) { return 0.299F * color[0] + 0.587F * color[1] + 0.114F * color[2]; }

}  // namespace

void resample_colors(const Image& image, int channels, int height, int width, float* out) {
  const std::vector<Taps> down = triangle_filter(image.height, height),
                          across = triangle_filter(image.width, width);
  const std::size_t row_size = std::size_t{1} * image.width * image.channels;
  const auto white = static_cast<float>(image.white);
  std::vector<float> row(row_size + Color().size());
  std::vector<Color> colors(width);
  for (std::size_t y = 0; y < height; ++y) {
    blend_rows(image, down[y], {row.data(), row_size});
    for (std::size_t x = 0; x < width; ++x) colors[x] = blend_pixels(row.data(), image.channels, across[x]);
    if (channels < image.channels) {
      for (Color& color : colors) color[0] = gray_of(color);
    }
    for (std::size_t c = 0; c < channels; ++c) {
      const std::size_t lane = image.channels == 1 ? 0 : c;
      float* const line = out + (c * height + y) * width;
      // Rounding must not pass 1, which binary cross-entropy would assert on.
      for (std::size_t x = 0; x < width; ++x) line[x] = std::min(colors[x][lane] / white, 1.0F);
    }
  }
}

void resample_indices(const Image& image, int height, int width, std::int64_t* out) {
  const std::vector<std::size_t> columns = nearest_sources(image.width, width);
  for (const std::size_t y : nearest_sources(image.height, height)) {
    const std::uint16_t* const row = &image.values[y * image.width * image.channels];
    for (const std::size_t x : columns) *out++ = row[x * image.channels];
  }
}

}  // namespace culprit::engine
