#pragma once

#include <functional>

#include "probes/report/finding.h"

namespace culprit::probes {

/// An edit costs a pass over the source, so of very many findings only the first ones get theirs.
inline constexpr std::size_t kMostEdited = 20;

/// The edits that `edits_for` gives for each remedy's index, without repeats, and then the advice that gave
/// none.
std::vector<Fix> list_fixes(std::span<const Remedy> remedies,
                            const std::function<std::vector<Fix>(std::size_t)>& edits_for);

}  // namespace culprit::probes
