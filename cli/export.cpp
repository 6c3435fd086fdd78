#include "cli/console.h"
#include "cli/diagnose.h"
#include "cli/export/script.h"
#include "engine/config/input_error.h"
#include "engine/config/write_file.h"

namespace culprit::cli {
namespace {

class Export : public Command {
  Usage usage() override {
    return {"export",
            "Write a config as a stand-alone PyTorch script",
            {"culprit export model.json > train.py", "culprit export model.json --output train.py"},
            {{"CONFIG", &config_, "The config"}, {"--output PATH", &output_, "Default: standard output"}}};
  }

  int run() override {
    if (std::error_code ignored; std::filesystem::equivalent(config_, output_, ignored)) {
      throw engine::InputError(output_ + " is the config itself", "name another file for the script");
    }
    return with_config(config_, [this](const engine::Config& config) {
      const std::string script = pytorch_script(config);
      output_ == "-" ? write(Stream::Out, script) : engine::write_file(output_, script);
      return kExitClean;
    });
  }

  std::string config_, output_ = "-";
};

}  // namespace

std::unique_ptr<Command> make_export_command() { return std::make_unique<Export>(); }

}  // namespace culprit::cli
