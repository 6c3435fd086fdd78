#pragma once

#include "probes/report/report.h"

namespace culprit::probes {

/// Silences the findings that match each field that is set.
struct Ignore {
  std::string rule;
  /// Of the cause: a JSON Pointer or one above it, or the end of a path, with or without `:LINE`.
  std::string place;
  std::string fingerprint;
  std::string reason;

  bool matches(const Finding& finding) const;
};

/// Null if none matches.
const Ignore* first_match(std::span<const Ignore> ignores, const Finding& finding);

/// Moves what they match from the report's findings to its ignored ones.
void apply_ignores(std::span<const Ignore> ignores, Report& report);

}  // namespace culprit::probes
