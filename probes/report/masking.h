#pragma once

#include "probes/report/report.h"

namespace culprit::probes {

/// These mask the credentials in every text but the paths of files. A fix loses a patch or edits that hold
/// one, since applying them masked would destroy it.
void mask_secrets_in(Finding& finding);
void mask_secrets_in(Failure& failure);
void mask_secrets_in(Report& report);

}  // namespace culprit::probes
