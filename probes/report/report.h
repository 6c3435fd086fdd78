#pragma once

#include <map>
#include <set>

#include "probes/report/finding.h"
#include "probes/report/version.h"

namespace culprit::probes {

enum class Status : std::uint8_t { Clean, Findings, Error, Interrupted };

struct ProbeStatus {
  bool ran = true;
  std::string reason;  ///< Why it did not.
};

/// Values in step order. A long run keeps every `stride`-th one.
struct Curve {
  std::vector<double> values;
  std::int64_t stride = 1;
};

/// Why culprit could not diagnose.
struct Failure {
  std::string message, help;
  Site site;
};

/// A question that `culprit check` could not answer without real floats.
struct Undecided {
  std::string message;
  Site site;
};

/// Everything that one config or one watched command gave.
struct Report {
  std::string subject;  ///< The config's path, or the watched command.
  Status status = Status::Clean;
  Json environment = Json::object();  ///< version, device, libraries, seed, command
  std::int64_t steps_completed = 0;
  double seconds = 0;
  std::map<std::string, ProbeStatus> probes;
  std::vector<Finding> findings;                               ///< Errors first.
  std::map<std::string, std::map<std::string, Curve>> curves;  ///< By phase, then variable.
  std::map<std::string, Curve> gradient_norms;                 ///< By phase, if asked for.
  std::set<std::string> learning;  ///< The parameters that were seen to learn, if asked for. Not in the JSON.
  std::string interpreter;         ///< The Python of a job that was just watched. Not in the JSON.
  std::vector<Undecided> undecided;
  std::optional<Failure> failure;             ///< Set when the status is Error.
  std::vector<Finding> ignored;               ///< Silenced by the user, and so not among the findings.
  std::optional<std::vector<Finding>> fixed;  ///< Set once compared with a baseline: what only that has.
};

std::string_view name_of(Status status);

/// Whether the diagnosis reached its end, with or without findings.
inline bool is_complete(Status status) { return status == Status::Clean || status == Status::Findings; }

/// A report on a subject that was never run, in which no probe claims to have passed.
Report unstarted_report(std::string subject, Status status, std::optional<Failure> failure = {});

/// The worst among them: Error, then Interrupted, then Findings.
Status overall_status(std::span<const Report> reports);

/// Makes a status of Clean or Findings agree with the findings, after they have changed.
void refresh_status(Report& report);

void to_json(Json& json, const Finding& finding);
void from_json(const Json& json, Finding& finding);

/// The document of docs/report.md: one report as it is, or several under `reports`.
Json reports_to_json(std::span<const Report> reports);

/// Throws std::invalid_argument or Json::exception if the document is not such a report.
std::vector<Report> reports_from_json(const Json& document);

}  // namespace culprit::probes
