#include "engine/syntax/lexer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "base/input_error.h"
#include "base/utf8.h"

namespace culprit::engine {
namespace {

constexpr std::string_view kKeywords[] = {
    "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
    "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
    "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
    "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"};

// Longest first, so that the first match is the right one.
constexpr std::string_view kLongOperators[] = {"...", "**=", "//=", "**", "//", "<<", ">>",
                                               "<=",  ">=",  "==",  "!=", ":=", "+=", "-=",
                                               "*=",  "/=",  "%=",  "@=", "&=", "|=", "^="};
constexpr std::string_view kShortOperators = "+-*/%@&|^~<>=.,:;()[]{}";
constexpr std::string_view kLineEnds = "\r\n";
constexpr std::string_view kOpeners = "([{", kClosers = ")]}";

bool is_keyword(std::string_view word) { return std::ranges::find(kKeywords, word) != std::end(kKeywords); }

bool ends_line(char c) { return kLineEnds.find(c) != kLineEnds.npos; }

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Letters of any script count, but not the blocks with the quotes, dashes and spaces that pasting brings.
bool continues_name(std::string_view rest) {
  if (rest.empty()) return false;
  const auto byte = static_cast<unsigned char>(rest[0]);
  if (byte < 0x80) return std::isalnum(byte) != 0 || byte == '_';
  return byte != 0xC2 && byte != 0xE2 && byte != 0xEF && !rest.starts_with("×");
}

std::size_t name_length(std::string_view rest) {
  std::size_t length = 0;
  while (continues_name(rest.substr(length))) ++length;
  return length;
}

/// Takes in any letters that follow, so that "1abc" is one bad number.
std::size_t number_length(std::string_view rest) {
  std::size_t length = name_length(rest);
  if (rest.starts_with("0x") || rest.starts_with("0X")) return length;
  if (rest.substr(length).starts_with('.')) length += 1 + name_length(rest.substr(length + 1));
  const bool ends_in_exponent = rest[length - 1] == 'e' || rest[length - 1] == 'E';
  if (ends_in_exponent && length < rest.size() && (rest[length] == '-' || rest[length] == '+')) {
    length += 1 + name_length(rest.substr(length + 1));
  }
  return length;
}

bool holds_no_code(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n\f\v";
  std::size_t at = text.find_first_not_of(kBlanks);
  while (at != text.npos && text[at] == '#')
    at = text.find_first_not_of(kBlanks, text.find_first_of(kLineEnds, at));
  return at == text.npos;
}

class Lexer {
 public:
  std::vector<Token> block(std::span<const CodeLine> lines) {
    bool joined = false;
    for (const CodeLine& line : lines) {
      line_ = &line;
      const std::size_t first = line.text.find_first_not_of(" \t");
      if (holds_no_code(line.text)) continue;
      if (brackets_.empty() && !joined) indent_to(static_cast<int>(first));
      joined = scan(0, line.size(), /*is_statement=*/true);
      if (brackets_.empty() && !joined) mark(TokenKind::Newline);
    }
    if (joined) fail(tokens_.empty() ? 0 : line_->size(), 0, "the block ends in a backslash");
    for (; !indents_.empty(); indents_.pop_back()) mark(TokenKind::Dedent);
    return finish();
  }

  std::vector<Token> stretch(const CodeLine& line, int begin, int end) {
    line_ = &line;
    if (scan(begin, end, /*is_statement=*/false)) fail(end, 0, "the expression ends in a backslash");
    if (tokens_.empty()) return {{TokenKind::End, line_, begin, end}};
    return finish();
  }

 private:
  std::vector<Token> finish() {
    if (!brackets_.empty()) {
      const Token& open = brackets_.back();
      throw InputError(fmt::format("this `{}` is never closed", open.text()), {}, open.where());
    }
    mark(TokenKind::End);
    return std::move(tokens_);
  }

  /// Adds a token of no width after the last one.
  void mark(TokenKind kind) {
    const Token last = tokens_.empty() ? Token{kind, line_, 0, 0} : tokens_.back();
    tokens_.push_back({kind, last.line, last.end, last.end});
  }

  void indent_to(int width) {
    const std::string_view indent = std::string_view(line_->text).substr(0, width);
    const auto current = [&] { return indents_.empty() ? std::string_view() : indents_.back(); };
    if (indent.size() > current().size() && indent.starts_with(current())) {
      indents_.push_back(indent);
      tokens_.push_back({TokenKind::Indent, line_, 0, width});
    }
    for (; indent.size() < current().size(); indents_.pop_back()) mark(TokenKind::Dedent);
    if (indent != current()) {
      fail(0, width, "this line's indentation matches none of the lines above it",
           "line it up with the statement it follows, and do not mix tabs and spaces");
    }
  }

  /// Returns whether a backslash joins the next line to this one.
  bool scan(int at, int end, bool is_statement) {
    while (at < end) {
      const std::string_view rest = std::string_view(line_->text).substr(at, end - at);
      if (rest == "\\") return true;
      if (is_statement && brackets_.empty() && ends_line(rest[0]) &&
          rest.find_first_not_of(kLineEnds) != rest.npos) {
        fail(at, 1, "a string of a block holds one line", "give each line a string of its own");
      }
      if (rest[0] == '#') {
        at += static_cast<int>(std::min(rest.find_first_of(kLineEnds), rest.size()));
      } else if (std::isspace(static_cast<unsigned char>(rest[0])) != 0) {
        ++at;
      } else {
        const auto [kind, length] = measure(rest, at);
        tokens_.push_back({kind, line_, at, at + static_cast<int>(length)});
        if (kind == TokenKind::Operator) match_bracket(tokens_.back());
        at = tokens_.back().end;
      }
    }
    return false;
  }

  std::pair<TokenKind, std::size_t> measure(std::string_view rest, int at) const {
    if (is_digit(rest[0]) || (rest[0] == '.' && rest.size() > 1 && is_digit(rest[1]))) {
      return {TokenKind::Number, number_length(rest)};
    }
    const std::size_t word = name_length(rest);
    const bool is_prefix = word <= 2 && rest.find_first_not_of("fFrRbBuU") == word;
    if (is_prefix && (rest[word] == '"' || rest[word] == '\'')) {
      return {TokenKind::String, word + quoted_length(rest.substr(word), at + static_cast<int>(word))};
    }
    if (word > 0) return {is_keyword(rest.substr(0, word)) ? TokenKind::Keyword : TokenKind::Name, word};
    for (const std::string_view op : kLongOperators) {
      if (rest.starts_with(op)) return {TokenKind::Operator, op.size()};
    }
    if (kShortOperators.find(rest[0]) != std::string_view::npos) return {TokenKind::Operator, 1};

    int length = 1;
    while (length < rest.size() && !starts_character(rest[length])) ++length;
    if (length == 1 && std::isprint(static_cast<unsigned char>(rest[0])) == 0) {
      fail(at, 1, "unexpected control character");
    }
    fail(at, length, fmt::format("unexpected character `{}`", rest.substr(0, length)),
         length > 1 ? "retype it: pasted quotes, dashes and spaces are often not the plain ones" : "");
  }

  std::size_t quoted_length(std::string_view rest, int at) const {
    if (rest.starts_with("'''") || rest.starts_with(R"(""")")) {
      fail(at, 3, "triple-quoted strings are not part of the config language");
    }
    for (std::size_t i = 1; i < rest.size() && !ends_line(rest[i]); i += rest[i] == '\\' ? 2 : 1) {
      if (rest[i] == rest[0]) return i + 1;
    }
    fail(at, static_cast<int>(rest.size()), "this string is never closed");
  }

  void match_bracket(const Token& token) {
    const char c = token.text()[0];
    if (kOpeners.find(c) != std::string_view::npos) brackets_.push_back(token);
    const std::size_t kind = kClosers.find(c);
    if (kind == std::string_view::npos) return;
    if (brackets_.empty()) fail(token.begin, 1, fmt::format("this `{}` closes nothing", c));
    if (const char open = brackets_.back().text()[0]; open != kOpeners[kind]) {
      fail(token.begin, 1, fmt::format("this `{}` does not match the `{}` before it", c, open));
    }
    brackets_.pop_back();
  }

  [[noreturn]] void fail(int at, int length, const std::string& message, std::string help = {}) const {
    throw InputError(message, std::move(help), line_->locate(at, at + length));
  }

  const CodeLine* line_ = nullptr;
  std::vector<Token> tokens_, brackets_;
  std::vector<std::string_view> indents_;
};

}  // namespace

std::vector<Token> tokenize_block(std::span<const CodeLine> lines) { return Lexer().block(lines); }

std::vector<Token> tokenize_stretch(const CodeLine& line, int begin, int end) {
  return Lexer().stretch(line, begin, end);
}

bool is_name(std::string_view text) {
  return !text.empty() && !is_digit(text[0]) && name_length(text) == text.size() && !is_keyword(text);
}

}  // namespace culprit::engine
