#include "cli/run/watch_flags.h"

#include "cli/console/log.h"

namespace culprit::cli {
namespace {

constexpr double kDefaultHangSeconds = 120;

/// /dev/dxg is how WSL shows a GPU.
bool has_gpu() { return std::filesystem::exists("/dev/nvidiactl") || std::filesystem::exists("/dev/dxg"); }

}  // namespace

std::vector<Option> WatchFlags::options() {
  std::vector<Option> options{
      {"COMMAND", &command, "The program and its arguments, after --"},
      {.name = "--steps N",
       .target = &steps,
       .help = "End the job cleanly after this many steps",
       .least = 1},
      {"--stop", &stop, "End the job at the first error"},
      {.name = "--hang-after SECONDS",
       .target = &hang_after,
       .help = "With no progress for this long, tell where each process is (default: 120)",
       .least = 1},
      {"--save-repro DIR", &repro_folder, "Save a script that repeats the failing step, with its tensors"},
      {"--dir DIR", &folder, "Keep the records here, for `culprit report DIR` to merge"},
      {"--sync WHEN", &sync, "Which CUDA launches to wait for (default: asserts)", {"asserts", "all"}},
      {"--fold-asserts WHEN",
       &fold,
       "Turn the driver's assert lines into one finding (default: auto, with a GPU)",
       {"auto", "always", "never"}}};
  std::ranges::copy(report.options(), std::back_inserter(options));
  return options;
}

probes::watch::WatchOptions WatchFlags::watch_options(Reporter& reporter) const {
  return {
      .command = command,
      .folder = folder,
      .repro_folder = repro_folder,
      .hang_after = hang_after.value_or(kDefaultHangSeconds),
      .steps = steps,
      .stop_at_error = stop,
      .fold_asserts = fold == "always" || (fold == "auto" && has_gpu()),
      .sync_every_launch = sync == "all",
      .on_finding = [&reporter](const Finding& found) { return reporter.show_now(found); },
      .on_info = log_info,
      .on_warning = log_warning,
  };
}

}  // namespace culprit::cli
