// Users' text, made safe to show. Every format that people read passes it through here.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace culprit::cli {

/// Valid UTF-8 on one line, which moves no cursor and reorders no text. What would is spelled `\n`,
/// `\x1b` or `\u202e`, and a tab becomes a space.
std::string printable(std::string_view text);

/// The same, as one string for each character of `text`.
std::vector<std::string> printable_characters(std::string_view text);

/// The columns that `text` takes on a terminal, once it is printable.
int display_width(std::string_view text);

/// Printable, and cut with "..." if it is wider than `width`.
std::string shortened(std::string_view text, int width);

/// Each without its line end.
std::vector<std::string_view> lines_of(std::string_view text);

}  // namespace culprit::cli
