#include "cli/import/helper.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <poll.h>
#include <unistd.h>

#include "base/input_error.h"
#include "base/mapped_file.h"
#include "base/write_file.h"
#include "probes/watch/child.h"

namespace culprit::cli {
namespace {

namespace fs = std::filesystem;
using engine::Json;

constexpr std::pair<const char*, std::string_view> kSources[] = {
#include "import_sources.inc"
};

void run_to_end(const std::vector<std::string>& command) {
  probes::watch::Child child(command, {}, STDERR_FILENO);
  for (pollfd events{child.descriptor(), POLLIN}; !child.attend();) poll(&events, 1, -1);
  if (child.was_interrupted()) throw InputError("interrupted; nothing was written");
}

}  // namespace

Json run_helper(const std::string& python, const fs::path& folder, const Json& request) {
  // Python runs a folder by its __main__.py. The rest is a package, so that it hides no module of the user's.
  fs::create_directory(folder / "culprit_import");
  for (const auto& [name, text] : kSources) write_file(folder / "culprit_import" / name, text);
  write_file(folder / "__main__.py", "from culprit_import.command import main\nmain()\n");
  run_to_end({python, "-B", folder, request.dump(-1, ' ', true, Json::error_handler_t::replace)});

  if (!fs::exists(folder / "result.json")) {
    throw InputError(fmt::format("{} ended without a result", python),
                     "see its output above; it must be Python 3.10 or newer");
  }
  Json result = Json::parse(map_file(folder / "result.json").view);
  if (result.contains("error")) throw InputError(result["error"], result["help"]);
  return result;
}

}  // namespace culprit::cli
