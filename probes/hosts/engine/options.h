#pragma once

#include <atomic>
#include <functional>
#include <set>

#include "engine/config/config.h"
#include "probes/report/report.h"

namespace culprit::probes {

struct Progress {
  std::string_view phase;
  std::int64_t epoch = 0, epochs = 0;
  std::int64_t step = 0, steps = 0;  ///< Within the phase.
  std::optional<double> loss;
};

struct DiagnosisOptions {
  bool shapes_only = false;                     ///< `culprit check`
  std::optional<std::set<std::string>> probes;  ///< All of them if unset.
  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> steps;  ///< Stop after this many, over all phases.
  std::optional<std::uint64_t> seed;
  bool gradient_norms = false;  ///< Costs a pass over the gradients, so only when a report plots them.
  bool verify_fixes = false;
  bool stop_at_first_cure = false;     ///< Of a finding that is not known, with `verify_fixes`.
  bool is_trial = false;               ///< Of a fix. Like a run with `verify_fixes`, it notes what learns.
  std::filesystem::path repro_folder;  ///< Empty for no repro.

  /// Whether the user has ignored or baselined it, so that the run should go on past it. May be empty.
  std::function<bool(const Finding&)> is_known;
  /// Asked between epochs, with the report so far. If it says so, the run ends there. May be empty.
  std::function<bool(const Report&)> has_run_enough;

  std::function<void(const Progress&)> on_step;
  std::function<void(std::string_view)> on_print;  ///< A line that the config printed.
  const std::atomic<bool>* interrupt = nullptr;    ///< Once set, the run ends with what it has.

  /// For a run that only checks something: it prints nothing, and starts no runs of its own.
  DiagnosisOptions for_rerun() const {
    DiagnosisOptions options = *this;
    options.verify_fixes = options.gradient_norms = false;
    options.repro_folder.clear();
    options.on_print = nullptr;
    return options;
  }
};

/// Diagnoses another config on the same device.
using Diagnose = std::function<Report(const engine::Config&, const DiagnosisOptions&)>;

}  // namespace culprit::probes
