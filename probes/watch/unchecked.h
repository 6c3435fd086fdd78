#pragma once

#include "probes/report/report.h"
#include "probes/watch/records.h"

namespace culprit::probes::watch {

/// Why one launch cannot be called clean, whatever it found. docs/watch.md lists the reasons.
std::optional<Failure> why_unchecked(Records records);

}  // namespace culprit::probes::watch
