// The lines that the CUDA driver prints after a device-side assert, one for each failing thread:
//
//     FILE:LINE: FUNCTION: block: [x,y,z], thread: [x,y,z] Assertion `EXPRESSION` failed.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "probes/core/incident.h"

namespace culprit::probes::cupti {

struct AssertLine {
  std::string file;
  int line = 0;
  std::array<std::int64_t, 3> block = {}, thread = {};
  std::string expression;
};

/// Nothing if this line of text is not such a line.
std::optional<AssertLine> parse_assert_line(std::string_view text);

/// Any number of those lines, in constant memory. They come in no fixed order, so the lowest block and
/// thread stands for them all.
class AssertSummary {
 public:
  /// Counts a line of stderr if it is a device assert's, and says whether it was.
  bool add(std::string_view text);

  std::int64_t threads() const { return threads_; }

  /// Adds `assertion`, `assertion_at`, `block`, `thread` and `threads`, if there was any line.
  void add_evidence(Json& evidence) const;

 private:
  std::optional<AssertLine> first_;
  std::int64_t threads_ = 0;
};

}  // namespace culprit::probes::cupti
