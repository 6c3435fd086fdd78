// What every format says about a finding or a report, apart from how it looks.
#pragma once

#include "probes/report/report.h"

namespace culprit::cli {

using probes::Finding;
using probes::Report;
using probes::Severity;
using probes::Site;
using Reports = std::span<const Report>;

enum class Role : std::uint8_t { Cause, Between, Symptom };

struct Stop {
  Site site;
  Role role;
};

/// The sites from cause to symptom that have something to show. A cause and symptom at one place
/// with one label between them are one stop.
std::vector<Stop> path_of(const Finding& finding);

/// When the fault surfaced or, failing that, when its cause ran.
std::string moment_of(const Finding& finding);

/// The fix's description, and whether a rerun bore it out.
std::string help_text(const probes::Fix& fix);

bool edits_a_script(const probes::Fix& fix);
/// For each of a script's edits, its place and then its lines after a - or a +.
std::vector<std::string> script_edit_lines(const probes::Fix& fix);

/// An ignored finding in a line, with the user's reason.
std::string ignored_text(const Finding& finding);

/// Whether the finding is at least this severe, and not excused by a baseline.
bool counts(const Finding& finding, Severity least);
bool has_any(const Report& report, Severity least);

/// "1 error, 2 warnings after 40 steps"
std::string verdict_of(const Report& report);
/// "12 configs: 3 with errors, 9 clean"
std::string verdict_of(Reports reports);

/// What was not checked and why, a sentence for each reason.
std::vector<std::string> gaps_of(const Report& report);

/// Where the processes of a watched job stood, if it was ended while it made no progress.
std::vector<std::string> stall_of(const Report& report);

/// "1 error", "2 errors"
std::string counted(std::int64_t count, std::string_view noun);

}  // namespace culprit::cli
