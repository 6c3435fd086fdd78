#include "cli/run/watch_flags.h"
#include "probes/rerun/reruns.h"

namespace culprit::cli {
namespace {

class Watch : public Command {
  Usage usage() override {
    return {
        "watch",
        "Diagnose a PyTorch script or any CUDA program, unchanged",
        {"culprit watch -- python train.py", "culprit watch --steps 50 --json report.json -- python train.py",
         "culprit watch --dir /shared/job -- torchrun --nnodes 2 train.py"},
        flags_.options()};
  }

  int run() override {
    Reporter reporter(flags_.report, {});
    probes::watch::WatchOptions watching = flags_.watch_options(reporter);
    watching.find_edits = !probes::rerun::is_inside_rerun();  // Only its records are read.
    return reporter.report({probes::watch::supervise(watching)});
  }

  WatchFlags flags_;
};

}  // namespace

std::unique_ptr<Command> make_watch_command() { return std::make_unique<Watch>(); }

}  // namespace culprit::cli
