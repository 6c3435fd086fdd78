#pragma once

#include "probes/core/incident.h"
#include "probes/core/remedy.h"

namespace culprit::probes {

/// The change's name and its fields. In culprit_edit, those are a function and its keyword arguments.
Json change_to_json(const change::Any& any);

}  // namespace culprit::probes
