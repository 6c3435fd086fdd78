#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace culprit::probes {

/// A place in a config or a script, and a moment in its run. What is empty or unset is left out of reports.
struct Site {
  std::string pointer;  ///< JSON Pointer, in a config.
  std::string file;
  int line = 0;        ///< From 1.
  int column = 0;      ///< From 1, in characters.
  int end_column = 0;  ///< One past the end.
  std::string source;  ///< The text of the line, so that a saved report renders without the file.

  std::string module, op;
  std::string pass;  ///< "forward", "backward" or "update"
  std::string phase;
  std::optional<std::int64_t> epoch, step, replica, rank;
  std::string kernel;

  std::string label;  ///< What happened here, in a few words. A rule's wording fills it in if it is empty.
  std::int64_t tick = -1;  ///< Where to replay a config's run to. Not part of a report.
};

/// Whether both mark the same text, at whatever moment.
inline bool same_stretch(const Site& a, const Site& b) {
  return a.file == b.file && a.line == b.line && a.column == b.column && a.end_column == b.end_column;
}

}  // namespace culprit::probes
