#pragma once

#include "probes/report/report.h"
#include "probes/watch/records.h"

namespace culprit::probes::watch {

/// Gives the report the curves in a job's records. Each optimizer has a phase, in the order of their first
/// steps: "train", "train_2" and so on. Of several ranks, the lowest that has a loss stands for all.
void add_curves(Records records, Report& report);

}  // namespace culprit::probes::watch
