#include <fmt/core.h>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/log.h"
#include "engine/config/input_error.h"
#include "engine/config/write_file.h"

namespace culprit::cli {
namespace {

constexpr std::string_view kStarter =
#include "embedded/starter.json.inc"
    ;

class Init : public Command {
  Usage usage() override {
    return {"init",
            "Write a commented config to start from",
            {"culprit init", "culprit init models/classifier.json"},
            {{.name = "PATH",
              .target = &file_,
              .help = "Default: model.json; - is standard output",
              .optional = true}}};
  }

  int run() override {
    if (file_ == "-") {
      write(Stream::Out, kStarter);
      return kExitClean;
    }
    std::error_code ignored;
    if (std::filesystem::exists(file_, ignored))
      throw engine::InputError(file_ + " exists already", "name a file that does not");
    engine::write_file(file_, kStarter);
    log_info(fmt::format("wrote {0}; try it with `culprit run {0}`", file_));
    return kExitClean;
  }

  std::string file_ = "model.json";
};

}  // namespace

std::unique_ptr<Command> make_init_command() { return std::make_unique<Init>(); }

}  // namespace culprit::cli
