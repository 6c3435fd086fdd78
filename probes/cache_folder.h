#pragma once

#include <filesystem>
#include <optional>

namespace culprit::probes {

/// Where culprit keeps what it can make again: CULPRIT_CACHE_DIR, or else `culprit` in the user's cache.
/// It may not exist yet. Nothing for a user without a home.
std::optional<std::filesystem::path> cache_folder();

}  // namespace culprit::probes
