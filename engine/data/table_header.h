#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/data/records.h"

namespace culprit::engine {

struct TableHeader {
  char delimiter;
  Record record;
  std::vector<std::size_t> picked;  ///< The cells that were asked for, in that order.
};

/// Finds the line, and with it the delimiter, that holds the columns in `selection`: "age,income" or
/// "first:last". Lines above it are a title. Throws InputError.
TableHeader find_header(const std::string& name, std::string_view text, std::string_view selection);

}  // namespace culprit::engine
