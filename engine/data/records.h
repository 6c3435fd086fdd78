// The records of a CSV or TSV file.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace culprit::engine {

struct Record {
  std::size_t line = 0;            ///< On which it starts, from 1.
  std::vector<std::string> cells;  ///< Unquoted and trimmed. None for an empty line.

  /// Without the empty cells at its end, so 0 for a blank row.
  std::size_t width() const;
};

/// Calls `visit` on each record until it returns false. Throws InputError if a quote is never closed,
/// or a stray one joins lines.
void for_each_record(const std::string& name, std::string_view text, char delimiter,
                     const std::function<bool(const Record&)>& visit);

}  // namespace culprit::engine
