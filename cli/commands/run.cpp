#include "base/input_error.h"
#include "cli/run/device.h"
#include "cli/run/run_configs.h"
#include "probes/hosts/engine/gpu/timeline.h"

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
         {"--save-repro DIR", &options_.repro_folder, "Save a config that shows the finding within seconds"},
         {"--trace PATH", &report_.trace, "Write a timeline of ops and kernels, for Perfetto"}}}
        .add(options_.options())
        .add(device_.options())
        .add(report_.options());
  }

  int run() override {
    report_.render_trace = [this] {
      if (backend_) backend_->flush();
      return timeline_.to_json();
    };
    return run_configs(configs_, std::bind_front(&Run::backend, this), options_, report_, invocation);
  }

  /// Opened for the first config that loads.
  kernels::Backend& backend() {
    if (!backend_) {
      backend_ = open_device(device_, options_.wants_cupti(), report_.trace.empty() ? nullptr : &timeline_);
    }
    if (backend_->has_trapped()) {
      throw InputError("an earlier config's kernel trapped, which ends this process's use of the GPU",
                       "run this config in a command of its own");
    }
    return *backend_;
  }

  std::vector<std::string> configs_;
  RunFlags options_;
  DeviceOptions device_;
  ReportOptions report_;
  probes::Timeline timeline_;
  std::unique_ptr<probes::ProbedBackend> backend_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<Run>(); }

}  // namespace culprit::cli
