#include "cli/export/heading.h"
#include "cli/export/script.h"
#include "cli/output/output_file.h"
#include "cli/run/run_configs.h"

namespace culprit::cli {
namespace {

class Export : public Command {
  Usage usage() override {
    return {"export",
            "Write a config as a stand-alone PyTorch script",
            {"culprit export model.json > train.py", "culprit export model.json --output train.py"},
            {{"CONFIG", &config_, "The config"},
             {"--output PATH", &output_, "Where to write it (default: standard output)"}}};
  }

  int run() override {
    const OutputKind kind{"an unedited exported script", is_unedited_export};
    check_output(output_, kind);
    return with_config(config_, [&](const engine::Config& config) {
      write_output(output_, kind, pytorch_script(config));
      return kExitClean;
    });
  }

  std::string config_, output_ = "-";
};

}  // namespace

std::unique_ptr<Command> make_export_command() { return std::make_unique<Export>(); }

}  // namespace culprit::cli
