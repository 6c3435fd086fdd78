#include "probes/watch/hook.h"

#include <fstream>

#include "base/input_error.h"
#include "probes/hosts/torch/sources.h"
#include "probes/watch/cache_folder.h"
#include "probes/watch/private_umask.h"

namespace culprit::probes::watch {
namespace {

namespace fs = std::filesystem;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string with_hook(const fs::path& folder, const std::string& python_path) {
  return folder.string() + (python_path.empty() ? "" : ":" + python_path);
}

void write_sources(const fs::path& folder) {
  const PrivateUmask private_umask;
  for (const auto& [path, text] : torch_sources()) {
    fs::create_directories((folder / path).parent_path());
    if (!(std::ofstream(folder / path) << text << std::flush)) {
      throw InputError("cannot write " + (folder / path).string());
    }
  }
}

}  // namespace

Environment install_hooks(const fs::path& folder) {
  if (folder.string().find(':') != std::string::npos) {
    throw InputError("PYTHONPATH cannot name " + folder.string(), "set TMPDIR to a path with no colon");
  }
  write_sources(folder);
  Environment changes{{"PYTHONPATH", with_hook(folder, variable("PYTHONPATH"))},
                      {"CULPRIT_CACHE_DIR", cache_folder().value_or(folder)}};
  // An image may come with the adapter compiled, in a home that is now read-only.
  if (const auto preferred = preferred_cache_folder()) changes["CULPRIT_WATCH_PREBUILT"] = *preferred;
  changes["CULPRIT_WATCH_TEST"] = "";  // A test that runs `culprit watch` is no part of that job.
  const fs::path executable = fs::canonical("/proc/self/exe"),
                 prefix = executable.parent_path().parent_path();
  changes["CULPRIT_WATCH_EXECUTABLE"] = executable;
  changes["CULPRIT_WATCH_LIBRARIES"] = prefix / "lib/culprit";
  const fs::path library = prefix / "lib/culprit/libculprit_inject.so";
  // The driver takes one such library. If the user has named one, that is their choice.
  if (fs::exists(library) && variable("CUDA_INJECTION64_PATH").empty())
    changes["CUDA_INJECTION64_PATH"] = library;
  return changes;
}

std::vector<std::string> keeping_hook(std::vector<std::string> command, const fs::path& folder) {
  if (fs::path(command.front()).filename() != "env") return command;
  const std::string setting = "PYTHONPATH=";
  for (auto word = command.begin() + 1; word != command.end() && word->find('=') != word->npos; ++word) {
    if (word->starts_with(setting)) *word = setting + with_hook(folder, word->substr(setting.size()));
  }
  return command;
}

}  // namespace culprit::probes::watch
