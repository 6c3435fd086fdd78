#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "engine/syntax/code_line.h"

namespace culprit::engine {

enum class TokenKind : std::uint8_t { Name, Keyword, Number, String, Operator, Newline, Indent, Dedent, End };

/// It refers to its line, which must outlive it.
struct Token {
  TokenKind kind;
  const CodeLine* line;
  int begin, end;

  /// As written: a string has its prefix and quotes.
  std::string_view text() const { return std::string_view(line->text).substr(begin, end - begin); }
  Location where() const { return line->locate(begin, end); }
};

/// Tokens of a block, which must have a line, with Python's Newline, Indent and Dedent. Throws InputError.
std::vector<Token> tokenize_block(std::span<const CodeLine> lines);

/// Tokens of a stretch of one line, in which layout means nothing. Throws InputError.
std::vector<Token> tokenize_stretch(const CodeLine& line, int begin, int end);

/// Whether code could name this: an identifier that is no keyword.
bool is_name(std::string_view text);

}  // namespace culprit::engine
