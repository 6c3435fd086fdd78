#include "engine/lang/strings.h"

#include <fmt/printf.h>

#include <algorithm>

#include "base/utf8.h"
#include "engine/lang/numbers.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"
#include "engine/values/text.h"

namespace culprit::engine {
namespace {

constexpr std::size_t kNowhere = std::string::npos;

/// One conversion, such as "%-8.3f".
std::string convert(std::string spec, const Value& value) {
  const char type = spec.back();
  if (type == 'r') spec.back() = 's';
  try {
    if (type == 's' || type == 'r') return fmt::sprintf(spec, type == 's' ? to_text(value) : repr(value));
    if (std::string_view("eEfFgG").find(type) != kNowhere) return fmt::sprintf(spec, value.number());
    if (value.text() != nullptr && (type == 'd' || type == 'i')) wrong_type("a number", value);
    if (type == 'd' || type == 'i') return fmt::sprintf(spec, to_int(value));
  } catch (const fmt::format_error&) {  // NOLINT(bugprone-empty-catch): refused below.
  }
  lacks(fmt::format("the format `{}`", spec), "use an f-string");
}

std::string fill_in(const std::string& pattern, const std::vector<Value>& values) {
  std::string text;
  std::size_t used = 0, done = 0;
  for (std::size_t open; (open = pattern.find('{', done)) != kNowhere;) {
    const std::size_t close = pattern.find('}', open);
    const std::string field = pattern.substr(open + 1, close - open - 1);
    if (close == kNowhere || used == values.size() || (!field.empty() && field.front() != ':'))
      lacks("format() with other than one argument for each {} or {:spec}", "use an f-string");
    text +=
        pattern.substr(done, open - done) + format_value(values[used++], field.substr(field.empty() ? 0 : 1));
    done = close + 1;
  }
  return text + pattern.substr(done);
}

/// What `startswith` takes: one text, or a tuple of them.
std::vector<std::string> alternatives(const Value& value) {
  return value.text() != nullptr ? std::vector{*value.text()} : from_value<std::vector<std::string>>(value);
}

std::int64_t find_part(const std::string& text, const std::string& part) {
  const std::size_t found = text.find(part);
  return found == kNowhere ? -1 : std::ranges::count_if(text.substr(0, found), starts_character);
}

std::string join_parts(const std::string& separator, const std::vector<Value>& parts) {
  std::string text;
  for (const Value& part : parts) {
    if (&part != parts.data()) text += separator;
    text += from_value<std::string>(part);
    check_length(static_cast<double>(text.size()));
  }
  return text;
}

}  // namespace

std::string substring(std::string_view text, const Value& index) {
  return join_parts("", make_stand_in("str", characters_of(text)).object()->item(index).elements());
}

std::string percent_format(const std::string& pattern, const Value& values) {
  const auto* tuple = values.object<Sequence>();
  const std::vector<Value> operands =
      tuple != nullptr && !tuple->is_list ? tuple->items : std::vector{values};
  std::string text;
  std::size_t used = 0, done = 0;
  for (std::size_t start; (start = pattern.find('%', done)) != kNowhere;) {
    const std::size_t type = pattern.find_first_not_of("#0- +.123456789", start + 1);
    if (type == kNowhere) refuse("incomplete format");
    text += pattern.substr(done, start - done);
    done = type + 1;
    if (pattern[type] == '%') {
      text += '%';
    } else if (used < operands.size()) {
      text += convert(pattern.substr(start, done - start), operands[used++]);
    } else {
      refuse("not enough arguments for format string");
    }
  }
  // What can be subscripted may be meant for fields with names, so Python lets it go unused.
  const bool must_be_used =
      tuple != nullptr ? !tuple->is_list : values.object() == nullptr && !values.is_tensor();
  if (used < operands.size() && must_be_used) refuse("not all arguments converted during string formatting");
  return text + pattern.substr(done);
}

const Methods& string_methods() {
  static const Methods methods{
      {"startswith(self, prefix, ...)",
       [](const std::string& self, const Value& prefix) {
         return std::ranges::any_of(alternatives(prefix), [&](auto& part) { return self.starts_with(part); });
       }},
      {"endswith(self, suffix, ...)",
       [](const std::string& self, const Value& suffix) {
         return std::ranges::any_of(alternatives(suffix), [&](auto& part) { return self.ends_with(part); });
       }},
      {"find(self, part, ...)", find_part},
      {"format(self, *values)", fill_in},
      {"join(self, parts)", join_parts},
  };
  return methods;
}

}  // namespace culprit::engine
