// The report on a watched job: its findings, how it ended, and how much of it was really watched.
#pragma once

#include "probes/report/report.h"
#include "probes/watch/rank_logs.h"
#include "probes/watch/records.h"
#include "probes/watch/stall.h"

namespace culprit::probes::watch {

/// Findings come from all the records. How the job ended and what was attached come from `launch`, or from
/// every launch if that is empty.
Report report_on(Records records, const std::string& launch, const RankLogs& logs, const Stall& stall);

/// The report on every launch that used a watch folder. Throws InputError if it is none.
Report read_folder(const std::filesystem::path& folder);

/// Whether the report is on a program that failed, other than by being stopped.
bool program_failed(const Report& report);

/// An error that was found outranks whatever else kept a watched job from being clean. Call this if no
/// finding counts after all, as when they are ignored, and the report fails for that other reason.
void fail_if_unchecked(Report& report);

}  // namespace culprit::probes::watch
