#pragma once

#include <cctype>
#include <filesystem>
#include <string>
#include <string_view>

namespace culprit::engine {

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

/// ".jpg" for "IMG_1.JPG".
inline std::string extension_of(const std::filesystem::path& file) {
  return lower_case(file.extension().string());
}

}  // namespace culprit::engine
