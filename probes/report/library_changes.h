#pragma once

#include "probes/core/wording.h"
#include "probes/report/finding.h"

namespace culprit::probes {

/// Gives the advice that advise_for_library() has added the changes that follow it, in the library's terms.
void add_library_changes(const Incident& found, Wording& wording);

}  // namespace culprit::probes
