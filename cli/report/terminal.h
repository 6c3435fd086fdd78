// Reports as text, in the manner of rustc. No line starts with a user's text, since CI runners
// take some beginnings of lines for commands.
#pragma once

#include <set>

#include "cli/report/story.h"

namespace culprit::cli {

struct TextStyle {
  bool color = false;
  int width = 120;  ///< Source lines are cut to about this. Sentences never are.
};

std::string render_text(const Finding& finding, TextStyle style);
std::string render_text(const probes::Failure& failure, TextStyle style);

/// The findings and the failure, then what was ignored, fixed, undecided or not checked, and the verdict.
/// A finding that the baseline has takes one line, and one whose fingerprint is in `shown` takes none.
std::string render_text(const Report& report, TextStyle style, std::multiset<std::string> shown = {});

/// A unified diff, made printable and coloured.
std::string render_diff(std::string_view diff, TextStyle style);

}  // namespace culprit::cli
