// What it takes for a fix to be called verified, for configs and scripts alike.
#pragma once

#include <functional>

#include "probes/report/report.h"

namespace culprit::probes {

/// How often a fix may be extended to the next place that has the same fault.
inline constexpr int kMostExtensions = 3;

/// How a config or a script is run with a fix.
struct Trials {
  /// The findings of its report have their own fixes.
  std::function<Report(const Fix&)> run;
  /// One fix that makes both edits. `next` came from a trial of `first`.
  std::function<Fix(const Fix& first, const Fix& next)> join;
  /// Told after each trial why it failed, or nothing. May be empty.
  std::function<void(const std::string& objection)> on_verdict;
  bool are_costly = false;  ///< So that they end with the first that succeeds.
};

bool has_edit(const Fix& fix);

/// An edit of its line changes a finding's fingerprint, but not its ops and modules.
bool is_same_fault(const Finding& before, const Finding& after);

/// The steps that a rerun must get through, after faults up to that step. It takes more where a fault may
/// come later for no better reason than chance, and many more where a run may just diverge more slowly.
std::int64_t steps_to_verify(std::span<const Finding> findings, std::int64_t step, bool may_come_later);

/// Tries the finding's edits, and sorts first those with which it is gone, no new finding comes, and all that
/// learned still does. `unedited` is the report of a run without them.
void verify(Finding& finding, const Report& unedited, const Trials& trials);

}  // namespace culprit::probes
