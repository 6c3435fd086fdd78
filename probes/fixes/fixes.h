// Edits of a config that cure a finding. docs/fixes.md lists them.
#pragma once

#include "probes/diagnosis.h"

namespace culprit::engine {
class Run;
}

namespace culprit::probes {

/// Puts JSON Patches, best first, before the finding's advice, and drops the advice that they repeat.
/// `run` stands at the fault, so that its variables show what is carried from step to step.
void propose_fixes(engine::Run& run, Finding& finding);

/// Runs each patched config past the failing step. A fix is verified, and sorted first, if its finding is
/// gone and no new one came. `report` is what diagnose() gave for `config` and `options`.
void verify_fixes(const engine::Config& config, kernels::Backend& backend, const DiagnosisOptions& options,
                  Report& report);

}  // namespace culprit::probes
