#pragma once

#include <string>

#include "engine/config/config.h"

namespace culprit::cli {

/// Python that needs PyTorch and not culprit. The config's lines appear in it as they are written.
/// Throws InputError.
std::string pytorch_script(const engine::Config& config);

}  // namespace culprit::cli
