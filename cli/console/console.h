#pragma once

#include <cstdint>
#include <string_view>

namespace culprit::cli {

enum class Stream : std::uint8_t { Out, Err };

/// Writes and flushes. Throws InputError if standard output cannot take it, unless its reader has left.
void write(Stream stream, std::string_view text);

/// Whether it is a terminal that understands escape sequences.
bool is_terminal(Stream stream);
/// On a terminal, unless NO_COLOR is set; anywhere with CLICOLOR_FORCE.
bool wants_color(Stream stream);
/// 0 if it is not a terminal.
int terminal_width(Stream stream);

/// Empty if it is not set.
std::string_view environment_variable(const char* name);

}  // namespace culprit::cli
