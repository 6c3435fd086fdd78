#pragma once

#include <filesystem>
#include <string>

#include "engine/config/config.h"

namespace culprit::cli {

/// Runs culprit_import in the user's interpreter. It writes its files to `folder`, and this gives its
/// result.json. Throws InputError if it refuses the request or cannot run.
engine::Json run_helper(const std::string& python, const std::filesystem::path& folder,
                        const engine::Json& request);

}  // namespace culprit::cli
