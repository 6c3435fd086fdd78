// Runs a program with the probes in it, and reports what they find. It makes no CUDA call itself.
#pragma once

#include <filesystem>
#include <functional>

#include "probes/report/report.h"
#include "probes/watch/records.h"

namespace culprit::probes::watch {

struct WatchOptions {
  std::vector<std::string> command;
  std::filesystem::path folder;        ///< To keep the records in, perhaps with other nodes'. May be empty.
  std::filesystem::path repro_folder;  ///< Empty for no repro.
  double hang_after = 0;              ///< Seconds without progress, after which each process's place is told.
  std::optional<std::int64_t> steps;  ///< After which the job is to end.
  bool stop_at_error = false;
  bool stop_if_stuck = false;    ///< When it has an error, and has made no progress for `hang_after`.
  bool keep_off_stdout = false;  ///< The program's standard output goes to standard error.
  bool fold_asserts = false;     ///< Needs the program's standard error to pass through us.
  bool sync_every_launch = false;
  bool find_edits = true;  ///< If not, findings have only advice.

  /// Called once for each finding while the program runs. False if it is no reason to stop.
  std::function<bool(const Finding&)> on_finding;
  std::function<void(const Record&)> on_record;  ///< Of this launch. May be empty.
  std::function<void(const std::string&)> on_info, on_warning;
};

/// Throws InputError if a folder cannot be made.
Report supervise(const WatchOptions& options);

}  // namespace culprit::probes::watch
