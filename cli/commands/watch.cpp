#include "cli/console/log.h"
#include "cli/output/reporter.h"
#include "probes/watch/supervisor.h"

namespace culprit::cli {
namespace {

constexpr double kDefaultHangSeconds = 120;

/// /dev/dxg is how WSL shows a GPU.
bool has_gpu() { return std::filesystem::exists("/dev/nvidiactl") || std::filesystem::exists("/dev/dxg"); }

class Watch : public Command {
  Usage usage() override {
    return Usage{
        "watch",
        "Diagnose a PyTorch script or any CUDA program, unchanged",
        {"culprit watch -- python train.py", "culprit watch --stop --json report.json -- python train.py",
         "culprit watch --dir /shared/job -- torchrun --nnodes 2 train.py"},
        {{"COMMAND", &command_, "The program and its arguments, after --"},
         {"--stop", &stop_, "End the job at the first error"},
         {"--hang-after SECONDS",
          &hang_after_,
          "With no progress for this long, tell where each process is (default: 120)",
          {},
          1},
         {"--save-repro DIR", &repro_folder_, "Keep the failing batch and operands as safetensors"},
         {"--dir DIR", &folder_, "Keep the records here, for `culprit report DIR` to merge"},
         {"--sync WHEN", &sync_, "Which CUDA launches to wait for (default: asserts)", {"asserts", "all"}},
         {"--fold-asserts WHEN",
          &fold_,
          "Turn the driver's assert lines into one finding (default: auto, with a GPU)",
          {"auto", "always", "never"}}}}
        .add(report_.options());
  }

  int run() override {
    Reporter reporter(report_, {});
    return reporter.report({probes::watch::supervise({
        .command = command_,
        .folder = folder_,
        .repro_folder = repro_folder_,
        .hang_after = hang_after_.value_or(kDefaultHangSeconds),
        .stop_at_error = stop_,
        .fold_asserts = fold_ == "always" || (fold_ == "auto" && has_gpu()),
        .sync_every_launch = sync_ == "all",
        .on_finding = [&](const Finding& found) { return reporter.show_now(found); },
        .on_info = log_info,
        .on_warning = log_warning,
    })});
  }

  std::vector<std::string> command_;
  std::string folder_, repro_folder_, sync_ = "asserts", fold_ = "auto";
  std::optional<double> hang_after_;
  bool stop_ = false;
  ReportOptions report_{.keep_off_stdout = true};
};

}  // namespace

std::unique_ptr<Command> make_watch_command() { return std::make_unique<Watch>(); }

}  // namespace culprit::cli
