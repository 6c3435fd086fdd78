// From a config to its report: what `culprit run`, `check` and `fix` call.
#pragma once

#include <atomic>
#include <functional>
#include <set>

#include "base/input_error.h"
#include "engine/config/config.h"
#include "kernels/backend.h"
#include "probes/report.h"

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
  std::filesystem::path repro_folder;  ///< Empty for no repro.

  /// Whether the user has ignored or baselined it, so that the run should go on past it. May be empty.
  std::function<bool(const Finding&)> is_known;

  std::function<void(const Progress&)> on_step;
  std::function<void(std::string_view)> on_print;  ///< A line that the config printed.
  const std::atomic<bool>* interrupt = nullptr;    ///< Once set, the run ends with what it has.
};

/// The error with its line of the config. Of one that did not parse, `file` and `text` are enough.
Failure failure_of(const InputError& error, const engine::Config& config);

/// Bad input is a report with the status Error, not an exception.
Report diagnose(const engine::Config& config, kernels::Backend& backend, const DiagnosisOptions& options);

}  // namespace culprit::probes
