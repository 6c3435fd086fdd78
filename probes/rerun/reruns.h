// Runs a watched command again, out of sight, with or without an edit of its sources.
#pragma once

#include "probes/report/report.h"
#include "probes/rerun/sandbox.h"
#include "probes/watch/supervisor.h"

namespace culprit::probes::rerun {

struct Rerun {
  const Fix* fix = nullptr;
  std::int64_t steps = 0;
  std::vector<std::string> known;  ///< The fingerprints of errors at which it should not stop.
  Json seeds = Json::object();     ///< By process, as their records of kind `seeded` give them.
  double patience = 0;             ///< The seconds without a record, after which it is taken to hang.
  std::function<void(std::int64_t steps)> on_progress;
};

/// Throws InputError, with the reason, if reruns cannot be isolated like that on this machine.
void require_isolation(Isolation isolation);

/// Whether this process was started by run_again().
bool is_inside_rerun();

/// Throws Interrupted if the user ends it. The help of a failure is the last exception that the program
/// printed.
Report run_again(const watch::WatchOptions& first, Isolation isolation, const Rerun& rerun);

}  // namespace culprit::probes::rerun
