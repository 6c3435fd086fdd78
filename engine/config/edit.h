#pragma once

#include <string>

#include "engine/config/config.h"

namespace culprit::engine {

/// The config's text with a JSON Patch of `add`, `remove` and `replace` applied. Comments, layout, byte
/// order mark and line ends are kept, and new entries follow their neighbours' layout.
/// Throws std::invalid_argument if the patch does not fit the config.
std::string apply_patch_to_text(const Config& config, const Json& patch);

}  // namespace culprit::engine
