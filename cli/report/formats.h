// The formats other than text and JSON. docs/report.md describes them.
#pragma once

#include "cli/report/story.h"

namespace culprit::cli {

std::string render_sarif(Reports reports);

/// A case is a `failure` if it has a finding that counts from `least_failing` up.
std::string render_junit(Reports reports, Severity least_failing);

std::string render_html(Reports reports);

/// GitHub Actions' workflow commands, a line for each finding that is not in the baseline.
std::string render_annotations(Reports reports);
/// For GitHub Actions' step summary.
std::string render_step_summary(Reports reports);

}  // namespace culprit::cli
