#pragma once

#include "engine/config/config.h"

namespace culprit::engine {

/// Refuses unknown names, library members and keywords before anything runs, even on a line that only a
/// late step would reach. Throws InputError.
void check_names(const Config& config);

}  // namespace culprit::engine
