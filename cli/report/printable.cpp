#include "cli/report/printable.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>

namespace culprit::cli {
namespace {

bool is_hidden(utf8proc_int32_t code) {
  constexpr utf8proc_int32_t kNonJoiner = 0x200C, kJoiner = 0x200D;  // Ordinary in Persian and in emoji.
  if (code == kNonJoiner || code == kJoiner) return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP || code == 0xFFFE ||
         code == 0xFFFF;  // The last two are not XML.
}

std::string escape(utf8proc_int32_t code) {
  if (code == '\t') return " ";
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code < 0x100 ? fmt::format("\\x{:02x}", code) : fmt::format("\\u{:04x}", code);
}

/// Shown as it is, in one column, whatever stands beside it.
bool is_plain(char byte) { return byte >= ' ' && byte <= '~' && byte != '#'; }

/// Calls `take(shown, width)` for each character.
void for_each_character(std::string_view text, auto take) {
  while (!text.empty()) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(bytes, std::ssize(text), &code);
    // GitHub's runner takes "##[" for a command anywhere in a line.
    if (length < 0 || is_hidden(code) || text.starts_with("##[")) {
      const std::string escaped = escape(length < 0 ? bytes[0] : code);
      take(escaped, static_cast<int>(escaped.size()));
    } else {
      take(text.substr(0, length), utf8proc_charwidth(code));
    }
    text.remove_prefix(length < 0 ? 1 : length);
  }
}

}  // namespace

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string result;
  for_each_character(text, [&](std::string_view shown, int) { result += shown; });
  return result;
}

std::vector<std::string> printable_characters(std::string_view text) {
  std::vector<std::string> characters;
  for_each_character(text, [&](std::string_view shown, int) { characters.emplace_back(shown); });
  return characters;
}

int display_width(std::string_view text) {
  if (std::ranges::all_of(text, is_plain)) return static_cast<int>(text.size());
  int total = 0;
  for_each_character(text, [&](std::string_view, int width) { total += width; });
  return total;
}

std::string shortened(std::string_view text, int width) {
  if (display_width(text) <= width) return printable(text);
  std::string result;
  int used = 3;
  for_each_character(text, [&](std::string_view shown, int columns) {
    if ((used += columns) <= width) result += shown;
  });
  return result + "...";
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    std::string_view& line = lines.emplace_back(text.substr(0, end));
    if (line.ends_with('\r')) line.remove_suffix(1);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

}  // namespace culprit::cli
