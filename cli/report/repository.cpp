#include "cli/report/repository.h"

#include "cli/console.h"

namespace culprit::cli {
namespace {

namespace fs = std::filesystem;

fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  return path.empty() ? path : fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

fs::path checkout_around(fs::path folder) {
  std::error_code ignored;
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (fs::exists(folder / ".git", ignored)) return folder;
  }
  return {};
}

}  // namespace

fs::path repository_path(const fs::path& file) {
  fs::path full = resolved(file);
  const fs::path here = resolved(".");
  for (const fs::path& root : {checkout_around(here), checkout_around(full.parent_path()),
                               resolved(environment_variable("GITHUB_WORKSPACE")), here}) {
    fs::path relative = full.lexically_relative(root);
    if (!relative.empty() && *relative.begin() != "..") return relative;
  }
  return full;
}

}  // namespace culprit::cli
