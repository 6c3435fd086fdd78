#include "cli/run/watch_flags.h"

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
    return reporter.report({probes::watch::supervise(flags_.watch_options(reporter))});
  }

  WatchFlags flags_;
};

}  // namespace

std::unique_ptr<Command> make_watch_command() { return std::make_unique<Watch>(); }

}  // namespace culprit::cli
