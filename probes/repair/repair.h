// Edits of a config that cure a finding, and repros of one. docs/fixes.md describes both.
#pragma once

#include "probes/hosts/engine/options.h"

namespace culprit::engine {
class Run;
}

namespace culprit::probes {

class Replayer;

/// Diagnoses another config on the same device.
using Rerun = std::function<Report(const engine::Config&, const DiagnosisOptions&)>;

/// Makes each finding's fixes of its remedies: JSON Patches first, and then the advice that gave none.
/// `run` stands at the fault, so that its variables show what is carried from step to step.
void propose_fixes(engine::Run& run, const DiagnosisOptions& options, std::span<Finding> findings);

/// Runs each patched config past the failing step. A fix is verified, and sorted first, if its finding is
/// gone and no new one came. `report` is what `config` and `options` gave.
void verify_fixes(const engine::Config& config, const Rerun& rerun, const DiagnosisOptions& options,
                  Report& report);

/// Throws InputError if no repro could be saved there, so that a long run need not end in that.
void require_repro_folder(const std::filesystem::path& folder);

/// Saves a config that shows the report's first finding at once, with the state and batches that it needs, in
/// `options.repro_folder` or, if their names are taken, a new folder inside it. Each finding that a run of it
/// shows gets `evidence["repro"]`. If none can be saved, the finding gets a note that says why.
void save_repro(Replayer& replayer, const Rerun& rerun, const DiagnosisOptions& options, Report& report);

}  // namespace culprit::probes
