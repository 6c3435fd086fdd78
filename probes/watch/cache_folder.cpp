#include "probes/watch/cache_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "base/temporary_folder.h"

namespace culprit::probes {
namespace {

std::filesystem::path path_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// Code is loaded from the cache, so nobody else may have made it or be able to write to it.
bool make_private_folder(const std::filesystem::path& folder) {
  mkdir(folder.c_str(), S_IRWXU);
  struct stat about {};
  return lstat(folder.c_str(), &about) == 0 && S_ISDIR(about.st_mode) && about.st_uid == geteuid() &&
         (about.st_mode & ACCESSPERMS) == S_IRWXU && access(folder.c_str(), W_OK) == 0;
}

}  // namespace

std::optional<std::filesystem::path> preferred_cache_folder() {
  if (const auto chosen = path_in("CULPRIT_CACHE_DIR"); !chosen.empty()) return absolute(chosen);
  if (const auto cache = path_in("XDG_CACHE_HOME"); cache.is_absolute()) return cache / "culprit";
  if (const auto home = path_in("HOME"); home.is_absolute()) return home / ".cache/culprit";
  return std::nullopt;
}

std::optional<std::filesystem::path> cache_folder() {
  if (auto preferred = preferred_cache_folder()) {
    std::error_code error;
    create_directories(*preferred, error);
    if (!error && access(preferred->c_str(), W_OK) == 0) return preferred;
  }
  for (const std::filesystem::path& place : temporary_places()) {
    auto folder = place / ("culprit-cache-" + std::to_string(geteuid()));
    if (make_private_folder(folder)) return folder;
  }
  return std::nullopt;
}

}  // namespace culprit::probes
