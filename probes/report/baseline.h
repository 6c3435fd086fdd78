#pragma once

#include "probes/report/report.h"

namespace culprit::probes {

/// A baseline's findings, each of which excuses one finding of a new run. It points into the baseline.
class Excuses {
 public:
  explicit Excuses(const Report& baseline);

  /// Whether the baseline has this finding, and at least as severe.
  bool cover(const Finding& finding) const;

  /// The baseline's finding that pairs with this one, and so with no later one. Null if none is left.
  const Finding* take(const Finding& finding);

 private:
  std::multimap<std::string, const Finding*> by_key_;
};

/// Marks which of the report's findings the baseline has too, and lists those that are now fixed.
/// A finding counts as fixed only if this run got far enough, with the right probe on, to meet it again.
void compare_findings(const Report& baseline, Report& report);

/// Adds a loss-regression finding at the first step where a curve differs from the baseline's by more
/// than `tolerance` times the baseline's value. If no step can be compared, the report's probes say so,
/// and a watched job counts as unchecked.
void compare_losses(const Report& baseline, double tolerance, Report& report);

}  // namespace culprit::probes
