// Edits of a config that cure a finding. docs/fixes.md describes them.
#pragma once

#include "probes/repair/repro.h"

namespace culprit::engine {
class Run;
}

namespace culprit::probes {

/// Makes each finding's fixes of its remedies: JSON Patches first, and then the advice that gave none.
/// `run` stands at the fault, so that its variables show what is carried from step to step.
void propose_fixes(engine::Run& run, const DiagnosisOptions& options, std::span<Finding> findings);

/// Whether the report's error came so late that its edits are best tried on a repro first.
bool is_worth_a_repro(const Report& report);

/// Runs each patched config past the failing step. A fix is verified, and sorted first, if its finding is
/// gone and no new one came. `report` is what `config` and `options` gave. An edit that fails on `repro`,
/// which may be null, is spared that run.
void verify_fixes(const engine::Config& config, const Diagnose& diagnose, const DiagnosisOptions& options,
                  Report& report, const TemporaryRepro* repro = nullptr);

}  // namespace culprit::probes
