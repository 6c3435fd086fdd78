#pragma once

#include "probes/report/finding.h"

namespace culprit::cli {

/// The unchanged lines that a diff shows around an edit.
inline constexpr int kUsualContext = 3;

/// The fewest lines to change, in order. Their numbers are those of `before`.
std::vector<probes::TextEdit> edits_between(std::string_view before, std::string_view after);

/// The edits of `before` as `patch -p0` takes them.
std::string unified_diff(const std::string& file, std::string_view before,
                         std::span<const probes::TextEdit> edits, int context = kUsualContext);

}  // namespace culprit::cli
