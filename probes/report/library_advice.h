#pragma once

#include "probes/core/wording.h"
#include "probes/report/finding.h"

namespace culprit::probes {

/// Puts the library's own advice, with the changes that follow it, before the rule's or in its place.
void advise_for_library(const Incident& found, Wording& wording);

}  // namespace culprit::probes
