// What `watch` and `fix` share: the options with which a program is watched.
#pragma once

#include "cli/output/reporter.h"
#include "probes/watch/supervisor.h"

namespace culprit::cli {

struct WatchFlags {
  std::vector<std::string> command;
  std::string folder, repro_folder, sync = "asserts", fold = "auto";
  std::optional<double> hang_after;
  std::optional<std::int64_t> steps;
  bool stop = false;
  ReportOptions report{.keep_off_stdout = true};

  /// They point into this object.
  std::vector<Option> options();
  /// Findings go to `reporter` as they come.
  probes::watch::WatchOptions watch_options(Reporter& reporter) const;
};

}  // namespace culprit::cli
