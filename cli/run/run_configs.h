// What `run`, `check` and `fix` share: from a config's path to its report.
#pragma once

#include "cli/output/reporter.h"
#include "probes/diagnosis.h"

namespace culprit::cli {

struct RunFlags {
  std::string probes = "all";
  std::optional<std::int64_t> epochs, steps, seed;
  bool verify_fixes = false;
  bool stop_at_first_cure = false;
  std::string repro_folder;
  bool shapes_only = false;
  bool gradient_norms = false;
  FindingTest is_known;  ///< What the command line excuses. May be empty.

  /// Those that choose what runs. They point into this object.
  std::vector<Option> options();
  /// Throws InputError if `probes` names one that there is not.
  bool wants_cupti() const;
};

using OpenBackend = std::function<kernels::Backend&()>;

/// Shows progress, ends early on Ctrl-C, and applies the config's `ignore` list.
Report run_config(const engine::Config& config, kernels::Backend& backend, const RunFlags& options);

/// Diagnoses and reports each config, and gives the exit status.
int run_configs(std::span<const std::string> configs, const OpenBackend& backend, RunFlags options,
                const ReportOptions& report_options, const std::vector<std::string>& invocation);

/// Calls `action` with the config. If either throws InputError, prints that with the place in the file.
int with_config(const std::string& file, const std::function<int(const engine::Config&)>& action);

}  // namespace culprit::cli
