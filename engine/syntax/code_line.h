#pragma once

#include <string>
#include <vector>

#include "base/location.h"

namespace culprit::engine {

/// One line of code: the decoded content of a JSON string, and where each of its bytes is in the file.
struct CodeLine {
  std::string text;
  std::string pointer;
  int line = 0;
  std::vector<int> columns;  ///< For each byte of `text` and one past them. Empty if not in a file.

  Location locate(int begin, int end) const {
    if (columns.empty()) return {.pointer = pointer, .begin = begin, .end = end};
    return {pointer, line, columns[begin], columns[end], begin, end};
  }
  int size() const { return static_cast<int>(text.size()); }
};

}  // namespace culprit::engine
