#pragma once

#include <chrono>

#include "probes/diagnosis.h"

namespace culprit::cli {

/// One line on standard error that shows how far a run is. It draws only on a terminal, and leaves nothing.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void update(const probes::Progress& progress);
  /// Makes room for other output, until the next update.
  void clear();

 private:
  bool enabled_;
  bool drawn_ = false;
  std::chrono::steady_clock::time_point last_drawn_;
};

/// The line, in at most `width` columns.
std::string progress_line(const probes::Progress& progress, int width);

}  // namespace culprit::cli
