#pragma once

#include <string>
#include <string_view>

namespace culprit {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

constexpr bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

inline std::string encode_utf8(char32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  const int following = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  std::string bytes{static_cast<char>((0xFF80U >> following) | (code >> (6 * following)))};
  for (int i = following - 1; i >= 0; --i) bytes += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
  return bytes;
}

}  // namespace culprit
