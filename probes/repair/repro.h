// Configs that start just before a fault, with the state and the batches that they need.
#pragma once

#include "base/temporary_folder.h"
#include "probes/hosts/engine/options.h"

namespace culprit::probes {

class Replayer;

/// Throws InputError if no repro could be saved there, so that a long run need not end in that.
void require_repro_folder(const std::filesystem::path& folder);

/// Saves a repro of the report's first finding in `options.repro_folder` or, if its files' names are taken, a
/// new folder inside it. Each finding that a run of it shows gets `evidence["repro"]`. If none can be saved,
/// the finding gets a note that says why.
void save_repro(Replayer& replayer, const Diagnose& diagnose, const DiagnosisOptions& options,
                Report& report);

struct TemporaryRepro {
  TemporaryFolder files;
  engine::Config config;
};

/// One of the report's first finding that starts at its cause. Null if that does not show the finding again.
std::unique_ptr<TemporaryRepro> make_temporary_repro(Replayer& replayer, const Diagnose& diagnose,
                                                     const DiagnosisOptions& options, const Report& report);

/// `options` are those of the run that it was made from.
Report run_repro(const engine::Config& repro, const Diagnose& diagnose, const DiagnosisOptions& options);

}  // namespace culprit::probes
