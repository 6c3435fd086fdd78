#pragma once

#include "probes/diagnosis.h"

namespace culprit::probes {

/// The options for a run that only checks something: it prints nothing, and starts no runs of its own.
inline DiagnosisOptions quiet_rerun(DiagnosisOptions options) {
  options.verify_fixes = options.gradient_norms = false;
  options.repro_folder.clear();
  options.on_print = nullptr;
  return options;
}

}  // namespace culprit::probes
