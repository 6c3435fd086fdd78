#pragma once

#include <filesystem>
#include <optional>

namespace culprit::probes {

/// CULPRIT_CACHE_DIR, or else `culprit` in the user's cache. Nothing for a user without a home.
std::optional<std::filesystem::path> preferred_cache_folder();

/// Where culprit keeps what it can make again: the preferred folder if it can be made and written to, or else
/// one of this user's alone among the temporary files. Nothing if there is neither.
std::optional<std::filesystem::path> cache_folder();

}  // namespace culprit::probes
