#pragma once

#include "probes/report/text_edits.h"

namespace culprit::cli {

/// The unchanged lines that a diff shows around an edit.
inline constexpr int kUsualContext = 3;

/// The edits of `before` as `patch -p0` takes them.
std::string unified_diff(const std::string& file, std::string_view before,
                         std::span<const probes::TextEdit> edits, int context = kUsualContext);

/// The same for every file of a script's fix. Those under the working folder are named from there.
std::string unified_diff(const probes::Fix& fix, int context = kUsualContext);

}  // namespace culprit::cli
