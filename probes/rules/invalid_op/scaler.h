// A GradScaler refuses a call. The cause is what was done, or left undone, earlier in the step.
#pragma once

#include "probes/rules/invalid_op/evidence.h"

namespace culprit::probes::invalid_op {

/// Unset unless the reason is a GradScaler's.
std::optional<Misstep> misstep_in(std::string_view reason);
extern const DetectorType kScalerSteps;
Wording explain_misstep(const Fault<Evidence>& fault);

}  // namespace culprit::probes::invalid_op
