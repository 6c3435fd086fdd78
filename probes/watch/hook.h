// Gets the probes into a program that knows nothing of them.
#pragma once

#include <filesystem>

#include "base/spawn.h"

namespace culprit::probes::watch {

/// Writes the sources of probes/hosts/torch, which the executable carries, into `folder`. Gives the variables
/// that make Python load them, and the CUDA driver load the injection library.
Environment install_hooks(const std::filesystem::path& folder);

/// `env PYTHONPATH=src python ...` would drop the hook, so its `folder` is added there too.
std::vector<std::string> keeping_hook(std::vector<std::string> command, const std::filesystem::path& folder);

}  // namespace culprit::probes::watch
