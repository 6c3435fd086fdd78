#pragma once

#include <vector>

#include "engine/config/config.h"

namespace culprit::engine {

/// The phases of a config that lists none. Throws InputError if it lacks an object or column that they name.
std::vector<PhaseConfig> standard_loop(const Config& config);

}  // namespace culprit::engine
