// What it takes for a fix to be called verified, for configs and scripts alike.
#pragma once

#include <functional>

#include "probes/report/report.h"

namespace culprit::probes {

/// How often the fixes of a finding may be extended to the next place that has the same fault.
inline constexpr int kMostExtensions = 3;

/// How a config or a script is run with a fix.
struct Trials {
  std::function<Report(const Fix&)> run;
  /// For a finding of the trial of `applied`: one fix that also makes that finding's best edit, and describes
  /// only the new part. Nothing if it has no edit.
  std::function<std::optional<Fix>(const Fix& applied, const Finding& left)> extend;
  /// Told after each trial why it failed, or nothing. May be empty.
  std::function<void(const std::string& objection)> on_verdict;
  bool stop_at_first_cure = false;
};

bool has_edit(const Fix& fix);
/// Whether it is an overflow that built up over many steps.
bool is_growth(const Finding& finding);
/// Its message and its help, on one line.
std::string text_of(const Failure& failure);

/// An edit of its line changes a finding's fingerprint, but not its ops and modules.
bool is_same_fault(const Finding& before, const Finding& after);

/// The steps that a rerun must get through, after faults up to that step. It takes more where a fault may
/// come later for no better reason than chance, and many more where a run may just diverge more slowly.
std::int64_t steps_to_verify(std::span<const Finding> findings, std::int64_t step, bool may_come_later);

/// Tries the finding's edits, and sorts first those with which it is gone, no new finding comes, and all that
/// learned still does. `unedited` is the report of a run without them. False if none holds.
bool verify(Finding& finding, const Report& unedited, const Trials& trials);

}  // namespace culprit::probes
