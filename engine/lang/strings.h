// What a config can do with a `str`.
#pragma once

#include "engine/values/native.h"

namespace culprit::engine {

/// `text[index]`, with an int or a slice.
std::string substring(std::string_view text, const Value& index);

/// `pattern % values`.
std::string percent_format(const std::string& pattern, const Value& values);

const Methods& string_methods();

}  // namespace culprit::engine
