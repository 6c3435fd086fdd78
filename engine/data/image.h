// PNG and JPEG files.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace culprit::engine {

struct Image {
  int height = 0, width = 0;
  int channels = 0;                   ///< 1 or 3.
  int white = 255;                    ///< 65535 in a 16-bit PNG.
  std::vector<std::uint16_t> values;  ///< [height, width, channels]
};

/// Colours are what a viewer shows. Indices are what a mask means: a palette's indices, unscaled.
enum class Pixels : std::uint8_t { Colors, Indices };

/// Goes by the content, whatever the file is called, and drops transparency. Throws InputError.
Image decode_image(const std::string& name, std::string_view content, Pixels pixels);

}  // namespace culprit::engine
