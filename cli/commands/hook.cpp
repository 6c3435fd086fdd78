#include "probes/watch/hook.h"

#include <fmt/core.h>

#include "base/input_error.h"
#include "cli/command.h"
#include "cli/console/console.h"

namespace culprit::cli {
namespace {

class WriteHook : public Command {
  Usage usage() override {
    return {"hook",
            "For the Python module: unpack the hook of `watch`, and print its variables as `env -0` would",
            {"culprit hook /tmp/hook"},
            {{"FOLDER", &folder_, "Where to put it, which must not exist yet"}}};
  }

  int run() override {
    if (std::filesystem::exists(folder_)) throw InputError(folder_ + " exists already", "name a new folder");
    for (const auto& [name, value] : probes::watch::install_hooks(std::filesystem::absolute(folder_)))
      write(Stream::Out, fmt::format("{}={}", name, value) + '\0');
    return kExitClean;
  }

  std::string folder_;
};

}  // namespace

std::unique_ptr<Command> make_hook_command() { return std::make_unique<WriteHook>(); }

}  // namespace culprit::cli
