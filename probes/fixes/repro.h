#pragma once

#include "probes/diagnosis.h"

namespace culprit::probes {

class Replayer;

/// Throws InputError if no repro could be saved there, so that a long run need not end in that.
void require_repro_folder(const std::filesystem::path& folder);

/// Saves a config that shows the report's first finding at once, with the state and batches that it needs, in
/// `options.repro_folder` or, if their names are taken, a new folder inside it. Each finding that a run of it
/// shows gets `evidence["repro"]`. If none can be saved, the finding gets a note that says why.
void save_repro(Replayer& replayer, const DiagnosisOptions& options, Report& report);

}  // namespace culprit::probes
