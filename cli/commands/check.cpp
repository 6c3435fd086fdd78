#include "cli/run/run_configs.h"

namespace culprit::cli {
namespace {

class Check : public Command {
  Usage usage() override {
    return Usage{
        "check",
        "Find the faults that need no training, on any machine",
        {"culprit check model.json", "culprit check models/*.json --fail-on warning --sarif culprit.sarif"},
        {{"CONFIG", &configs_, "One config, or many for one report"},
         {"--verify-fixes", &options_.verify_fixes, "Try each proposed fix in another check"}}}
        .add(options_.options())
        .add(report_.options());
  }

  int run() override {
    const std::unique_ptr<kernels::Backend> backend = kernels::make_cpu_backend();
    return run_configs(
        configs_, [&]() -> kernels::Backend& { return *backend; }, options_, report_, invocation);
  }

  std::vector<std::string> configs_;
  RunFlags options_{.shapes_only = true};
  ReportOptions report_;
};

}  // namespace

std::unique_ptr<Command> make_check_command() { return std::make_unique<Check>(); }

}  // namespace culprit::cli
