// From what many processes saw to one finding for each fault, at the place where it began.
#pragma once

#include "probes/report/finding.h"
#include "probes/watch/records.h"

namespace culprit::probes::watch {

struct Merged {
  Finding finding;
  double time = 0;
  /// The rest of the step may yet show that it did no harm. If the process ends first, it stands.
  bool provisional = false;
  /// Another process, or the driver's text, may be about to say more.
  bool incomplete = false;
};

/// Errors first, then in order of time. `records` are oldest first.
std::vector<Merged> merge_findings(Records records);

}  // namespace culprit::probes::watch
