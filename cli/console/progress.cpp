#include "cli/console/progress.h"

#include <fmt/core.h>

#include "cli/console/console.h"
#include "cli/report/printable.h"

namespace culprit::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kRedrawEvery = std::chrono::milliseconds(100);
constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

std::string progress_line(const probes::Progress& progress, int width) {
  const std::string head =
      fmt::format("{} epoch {}/{} ", shortened(progress.phase, 20), progress.epoch + 1, progress.epochs);
  const std::string steps = std::to_string(progress.steps);
  const std::int64_t done = std::min(progress.step + 1, progress.steps);
  std::string tail = fmt::format(" {:>{}}/{}", done, steps.size(), steps);
  if (progress.loss) tail += fmt::format("  loss {:<9.4g}", *progress.loss);

  const int cells = std::clamp(width - display_width(head + tail) - 2, 0, 40);
  const auto filled = static_cast<std::size_t>(cells * done / std::max<std::int64_t>(progress.steps, 1));
  return shortened(fmt::format("{}[{:<{}}]{}", head, std::string(filled, '='), cells, tail), width);
}

ProgressBar::ProgressBar() : enabled_(is_terminal(Stream::Err)), last_drawn_(Clock::now()) {}

void ProgressBar::update(const probes::Progress& progress) {
  if (!enabled_ || Clock::now() - last_drawn_ < kRedrawEvery) return;
  last_drawn_ = Clock::now();
  drawn_ = true;
  const int width = terminal_width(Stream::Err);
  write(Stream::Err, std::string(kEraseLine) + progress_line(progress, (width > 0 ? width : 80) - 1));
}

void ProgressBar::clear() {
  if (std::exchange(drawn_, false)) std::fputs(kEraseLine, stderr);
}

}  // namespace culprit::cli
