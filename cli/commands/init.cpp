#include <fmt/core.h>

#include "cli/command.h"
#include "cli/console/log.h"
#include "cli/output/output_file.h"

namespace culprit::cli {
namespace {

constexpr std::string_view kStarter =
#include "embedded/starter.json.inc"
    ;

bool is_unedited_starter(std::string_view content) { return content == kStarter; }

class Init : public Command {
  Usage usage() override {
    return {"init",
            "Write a commented config to start from",
            {"culprit init", "culprit init models/classifier.json"},
            {{.name = "PATH",
              .target = &file_,
              .help = "Where to write it (default: model.json; - is standard output)",
              .optional = true}}};
  }

  int run() override {
    write_output(file_, {"an unedited starter config", is_unedited_starter}, kStarter);
    if (file_ != "-") log_info(fmt::format("wrote {0}; try it with `culprit run {0}`", file_));
    return kExitClean;
  }

  std::string file_ = "model.json";
};

}  // namespace

std::unique_ptr<Command> make_init_command() { return std::make_unique<Init>(); }

}  // namespace culprit::cli
