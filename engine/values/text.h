// Values as text, for `print`, f-strings and messages.
#pragma once

#include "engine/values/value.h"

namespace culprit::engine {

/// Python's `str` and `repr`.
std::string to_text(const Value& value);
std::string repr(const Value& value);

/// Python's `format(value, spec)`.
std::string format_value(const Value& value, const std::string& spec);

/// One `str` for each code point.
std::vector<Value> characters_of(std::string_view text);

}  // namespace culprit::engine
