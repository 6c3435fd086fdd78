// From a config to its report: what `culprit run`, `check` and `fix` call.
#pragma once

#include "base/input_error.h"
#include "kernels/backend.h"
#include "probes/hosts/engine/options.h"

namespace culprit::probes {

/// The error with its line of the config. Of one that did not parse, `file` and `text` are enough.
Failure failure_of(const InputError& error, const engine::Config& config);

/// Bad input is a report with the status Error, not an exception.
Report diagnose(const engine::Config& config, kernels::Backend& backend, const DiagnosisOptions& options);

}  // namespace culprit::probes
