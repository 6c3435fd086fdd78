#include "probes/cache_folder.h"

#include <cstdlib>

namespace culprit::probes {
namespace {

std::filesystem::path path_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

}  // namespace

std::optional<std::filesystem::path> cache_folder() {
  if (const auto chosen = path_in("CULPRIT_CACHE_DIR"); !chosen.empty()) return absolute(chosen);
  if (const auto cache = path_in("XDG_CACHE_HOME"); cache.is_absolute()) return cache / "culprit";
  if (const auto home = path_in("HOME"); home.is_absolute()) return home / ".cache/culprit";
  return std::nullopt;
}

}  // namespace culprit::probes
