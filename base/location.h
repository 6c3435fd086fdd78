#pragma once

#include <string>

namespace culprit {

/// A place in a config: a JSON entry, or a stretch of the code inside one of its strings.
struct Location {
  std::string pointer;  ///< JSON Pointer of the entry. In a block, of the line on which the stretch starts.
  int line = 0;        ///< In the file, from 1. 0 where the code is not in the file, as in the standard loop.
  int column = 0;      ///< In characters, from 1.
  int end_column = 0;  ///< One past the last character on `line`.
  int begin = 0;       ///< Byte offsets within the entry's decoded string, for edits. A stretch that
  int end = 0;         ///< goes on to a later line ends with this one.
  bool continues = false;  ///< Whether it goes on to a later line.
};

}  // namespace culprit
