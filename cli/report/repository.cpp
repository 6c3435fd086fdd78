#include "cli/report/repository.h"

#include <map>

#include "cli/console/console.h"

namespace culprit::cli {
namespace {

namespace fs = std::filesystem;

fs::path checkout_around(fs::path folder) {
  std::error_code ignored;
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (fs::exists(folder / ".git", ignored)) return folder;
  }
  return {};
}

fs::path path_from_root(const fs::path& file) {
  fs::path full = resolved_path(file);
  const fs::path here = resolved_path(".");
  for (const fs::path& root : {checkout_around(here), checkout_around(full.parent_path()),
                               resolved_path(environment_variable("GITHUB_WORKSPACE")), here}) {
    fs::path relative = full.lexically_relative(root);
    if (!relative.empty() && *relative.begin() != "..") return relative;
  }
  return full;
}

}  // namespace

fs::path resolved_path(const fs::path& path) {
  std::error_code error;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  return path.empty() || error ? path : resolved;
}

std::string path_from_here(const std::string& file) {
  if (!file.starts_with('/')) return file;
  std::error_code ignored;
  const fs::path relative = fs::path(file).lexically_relative(fs::current_path(ignored));
  return relative.empty() || *relative.begin() == ".." ? file : relative.string();
}

fs::path repository_path(const fs::path& file) {
  // Each answer takes dozens of system calls, and a report names a few files many times.
  static std::map<std::string, fs::path> known;
  const auto [entry, is_new] = known.try_emplace(file);
  if (is_new) entry->second = path_from_root(file);
  return entry->second;
}

}  // namespace culprit::cli
