#include "cli/device.h"
#include "cli/diagnose.h"

namespace culprit::cli {
namespace {

class Run : public Command {
  Usage usage() override {
    return Usage{
        "run",
        "Train from a config, and name the cause of any fault",
        {"culprit run model.json", "culprit run model.json --verify-fixes --html report.html",
         "culprit run models/*.json --steps 50 --baseline main.json --junit junit.xml"},
        {{"CONFIG", &configs_, "One config, or many for one report"},
         {"--verify-fixes", &options_.verify_fixes, "Try each proposed fix in a rerun"},
         {"--save-repro DIR", &options_.repro_folder, "Save a config that shows the finding within seconds"}}}
        .add(options_.options())
        .add(device_.options())
        .add(report_.options());
  }

  int run() override {
    std::unique_ptr<kernels::Backend> backend;
    const auto open = [&]() -> kernels::Backend& {
      if (!backend) backend = open_device(device_);
      return *backend;
    };
    return diagnose_files(configs_, open, options_, report_, invocation);
  }

  std::vector<std::string> configs_;
  DiagnoseOptions options_;
  DeviceOptions device_;
  ReportOptions report_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<Run>(); }

}  // namespace culprit::cli
