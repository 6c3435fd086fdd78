#include "engine/syntax/literals.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>

#include "base/input_error.h"
#include "base/utf8.h"

namespace culprit::engine {
namespace {

/// Reads the content of one string token from left to right.
class StringReader {
 public:
  StringReader(const Token& token, const FieldParser& parse_field, ast::FString& string)
      : line_(*token.line), parse_field_(parse_field), parts_(string.parts), end_(token.end - 1) {
    prefix_ = token.text().substr(0, token.text().find_first_of("'\""));
    at_ = token.begin + static_cast<int>(prefix_.size()) + 1;
    if (has_prefix("bB")) throw InputError("bytes are not part of the config language", {}, token.where());
  }

  void read() {
    const bool is_raw = has_prefix("rR"), has_fields = has_prefix("fF");
    while (at_ < end_) {
      if (rest()[0] == '\\' && !is_raw) {
        escape();
      } else if (!has_fields || (rest()[0] != '{' && rest()[0] != '}')) {
        parts_.back().text += line_.text[at_++];
      } else if (rest().starts_with("{{") || rest().starts_with("}}")) {
        parts_.back().text += rest()[0];
        at_ += 2;
      } else {
        field();
      }
    }
  }

 private:
  bool has_prefix(std::string_view letters) const { return prefix_.find_first_of(letters) != prefix_.npos; }
  std::string_view rest() const { return std::string_view(line_.text).substr(at_, end_ - at_); }

  void escape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv", kMeanings = "\\'\"\a\b\f\n\r\t\v";
    const char letter = line_.text[at_ + 1];
    if (const std::size_t known = kLetters.find(letter); known != kLetters.npos) {
      parts_.back().text += kMeanings[known];
      at_ += 2;
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      const int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
      if (character_code(2, digits, 16) != digits)
        fail(fmt::format("`\\{}` needs {} hex digits", letter, digits));
    } else if (letter >= '0' && letter <= '7') {
      character_code(1, 3, 8);
    } else {
      parts_.back().text += line_.text[at_++];  // Python keeps the backslash of an unknown escape.
    }
  }

  /// Returns how many digits there were.
  int character_code(int skip, int most, int base) {
    const std::string_view digits = rest().substr(skip, most);
    std::uint32_t code = 0;
    const auto used = std::from_chars(digits.begin(), digits.end(), code, base).ptr - digits.begin();
    if (code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) fail("this escape names no character");
    parts_.back().text += encode_utf8(code);
    at_ += skip + static_cast<int>(used);
    return static_cast<int>(used);
  }

  /// The first `}`, `:` or lone `!` outside brackets and quotes.
  int end_of_field_code() const {
    int depth = 0;
    char quote = '\0';
    for (int i = at_ + 1; i < end_; ++i) {
      const char c = line_.text[i];
      if (quote != '\0') {
        if (c == quote) quote = '\0';
      } else if (c == '\'' || c == '"') {
        quote = c;
      } else if (depth == 0 && (c == '}' || c == ':' || (c == '!' && line_.text[i + 1] != '='))) {
        return i;
      } else {
        depth += (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
      }
    }
    fail("this `{` is never closed");
  }

  void field() {
    if (rest()[0] == '}') fail("a single `}` in an f-string must be written `}}`");
    const int stop = end_of_field_code();
    const std::string_view code = rest().substr(1, stop - at_ - 1);
    const std::size_t last = code.find_last_not_of(' ');
    const bool echoes = last != code.npos && code[last] == '=';
    ast::FString::Part& part = parts_.back();
    if (echoes) part.text += code;
    part.value = parse_field_(line_, at_ + 1, echoes ? at_ + 1 + static_cast<int>(last) : stop);
    at_ = stop;
    part.repr = rest().starts_with("!r") || (echoes && rest().starts_with('}'));
    if (rest().starts_with("!r") || rest().starts_with("!s")) at_ += 2;
    if (rest().starts_with(':')) {
      part.spec = rest().substr(1, rest().find_first_of("{}") - 1);
      at_ += 1 + static_cast<int>(part.spec.size());
    }
    if (!rest().starts_with('}')) fail("expected the `}` that ends this field of the f-string");
    ++at_;
    parts_.emplace_back();
  }

  [[noreturn]] void fail(const std::string& message) const {
    throw InputError(message, {}, line_.locate(at_, at_ + 1));
  }

  const CodeLine& line_;
  const FieldParser& parse_field_;
  std::vector<ast::FString::Part>& parts_;
  std::string_view prefix_;
  int at_ = 0, end_;
};

}  // namespace

ast::Literal number_value(const Token& token) {
  std::string text;
  for (const unsigned char c : token.text()) {
    if (c != '_') text += static_cast<char>(std::tolower(c));
  }
  const int base = text.starts_with("0x") ? 16 : text.starts_with("0o") ? 8 : text.starts_with("0b") ? 2 : 10;
  const char* const end = text.data() + text.size();
  if (base == 10 && text.find_first_of(".e") != text.npos) {
    char* stop = nullptr;
    const double value = std::strtod(text.c_str(), &stop);
    if (stop == end) return {value};
  } else {
    std::int64_t value = 0;
    const auto [stop, error] = std::from_chars(text.data() + (base == 10 ? 0 : 2), end, value, base);
    if (error == std::errc::result_out_of_range) {
      throw InputError("this integer does not fit in 64 bits", "write it as a float, such as 1e20",
                       token.where());
    }
    const bool has_leading_zero = base == 10 && text[0] == '0' && value != 0;
    if (error == std::errc() && stop == end && !has_leading_zero) return {value};
  }
  throw InputError(fmt::format("`{}` is not a number", token.text()), {}, token.where());
}

void append_string(const Token& token, const FieldParser& parse_field, ast::FString& string) {
  StringReader(token, parse_field, string).read();
}

}  // namespace culprit::engine
