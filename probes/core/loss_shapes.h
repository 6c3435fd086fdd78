#pragma once

#include "probes/core/wording.h"

namespace culprit::probes {

/// Drops an axis of size 1 from one of the operands of the loss at the symptom, if that makes them fit.
std::vector<change::Any> squeeze_to_fit(const Op& loss, const Shape& first, const Shape& second);

}  // namespace culprit::probes
