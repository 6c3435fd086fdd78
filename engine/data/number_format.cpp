#include "engine/data/number_format.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <string>

#include "engine/data/text.h"

namespace culprit::engine {
namespace {

constexpr std::string_view kMissing[] = {"", "na", "n/a", "#n/a", "<na>", "null", "none"};
constexpr std::string_view kTypographicMinus = "\u2212";
constexpr std::string_view kNeutralGroupMarks[] = {" ", "'", "\u00A0", "\u202F", "\u2019"};

std::optional<double> read_plain(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (end != text.end() || error == std::errc::invalid_argument) return std::nullopt;
  return error == std::errc() ? value : std::strtod(std::string(text).c_str(), nullptr);
}

std::size_t count_digits(std::string_view text) {
  return std::ranges::find_if(text, [](char c) { return c < '0' || c > '9'; }) - text.begin();
}

/// The length of the thousands separator that starts `text`, if three digits follow it.
std::size_t group_mark_length(std::string_view text, char group_mark) {
  if (text.size() < 4) return 0;
  std::size_t length = text.starts_with(group_mark) ? 1 : 0;
  for (const std::string_view mark : kNeutralGroupMarks) {
    if (text.starts_with(mark)) length = mark.size();
  }
  return count_digits(text.substr(length)) == 3 ? length : 0;
}

std::optional<double> read_unsigned(std::string_view text, char decimal_mark, char group_mark) {
  std::string plain(text.substr(0, count_digits(text)));
  text.remove_prefix(plain.size());
  if (!plain.empty() && plain.size() <= 3 && plain[0] != '0') {
    while (const std::size_t mark = group_mark_length(text, group_mark)) {
      plain += text.substr(mark, 3);
      text.remove_prefix(mark + 3);
    }
  }
  if (text.starts_with(group_mark)) return std::nullopt;
  if (text.starts_with(decimal_mark)) {
    plain += '.';
    text.remove_prefix(1);
  }
  return read_plain(plain += text);
}

/// A missing value or a truth value.
std::optional<double> read_word(std::string_view cell) {
  const std::string word = lower_case(cell);
  if (std::ranges::find(kMissing, word) != std::end(kMissing))
    return std::numeric_limits<double>::quiet_NaN();
  if (word == "true" || word == "false") return word == "true";
  return std::nullopt;
}

}  // namespace

NumberReadings read_number(std::string_view cell) {
  // Most cells are plain. Only one with three digits after its point needs the long way.
  const std::size_t point = cell.find('.');
  const std::optional<double> plain = read_plain(cell);
  if (plain && point == cell.npos) return {plain, plain};
  if (plain && count_digits(cell.substr(point + 1)) != 3) return {plain, std::nullopt};
  if (const auto word = plain ? std::nullopt : read_word(cell)) return {word, word};

  const bool is_negative = cell.starts_with('-') || cell.starts_with(kTypographicMinus);
  if (is_negative || cell.starts_with('+'))
    cell.remove_prefix(cell[0] == '-' || cell[0] == '+' ? 1 : kTypographicMinus.size());
  if (cell.starts_with('-')) return {};
  const auto read = [&](char decimal_mark, char group_mark) {
    const std::optional<double> value = read_unsigned(cell, decimal_mark, group_mark);
    return value && is_negative ? -*value : value;
  };
  return {plain ? plain : read('.', ','), read(',', '.')};
}

}  // namespace culprit::engine
