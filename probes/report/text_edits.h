#pragma once

#include "probes/report/finding.h"

namespace culprit::probes {

std::vector<std::string_view> lines_with_ends(std::string_view text);

/// The fewest lines to change, in order. Their numbers are those of `before`.
std::vector<TextEdit> edits_between(std::string_view before, std::string_view after);

}  // namespace culprit::probes
