#pragma once

#include "cli/reporter.h"

namespace culprit::cli {

/// As Reporter::report, except that a watched program that failed never gives exit status 0.
int report_watched(Reporter& reporter, Report report);

}  // namespace culprit::cli
