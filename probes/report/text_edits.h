#pragma once

#include "probes/report/finding.h"

namespace culprit::probes {

std::vector<std::string_view> lines_with_ends(std::string_view text);

/// The fewest lines to change, in order. Their numbers are those of `before`.
std::vector<TextEdit> edits_between(std::string_view before, std::string_view after);

/// The line on which the site stands once the edits are made. Nothing if they rewrite that line.
std::optional<int> line_after(std::span<const TextEdit> edits, const Site& site);

}  // namespace culprit::probes
