#include "probes/report/report.h"

#include <algorithm>

namespace culprit::probes {

std::string_view version() { return CULPRIT_VERSION; }

std::string_view name_of(Status status) {
  switch (status) {
    case Status::Clean: return "clean";
    case Status::Findings: return "findings";
    case Status::Interrupted: return "interrupted";
    case Status::Error: break;
  }
  return "error";
}

Report unstarted_report(std::string subject, Status status, std::optional<Failure> failure) {
  Report report{.subject = std::move(subject), .status = status, .failure = std::move(failure)};
  report.environment["version"] = version();
  const ProbeStatus idle{.ran = false, .reason = "the run did not start"};
  for (const std::string_view name : probe_names()) report.probes.emplace(name, idle);
  report.probes.emplace("cupti", idle);
  return report;
}

Status overall_status(std::span<const Report> reports) {
  for (const Status status : {Status::Error, Status::Interrupted, Status::Findings}) {
    if (std::ranges::find(reports, status, &Report::status) != reports.end()) return status;
  }
  return Status::Clean;
}

void refresh_status(Report& report) {
  if (!is_complete(report.status)) return;
  const auto counts = [](const Finding& finding) { return finding.severity != Severity::Note; };
  report.status = std::ranges::any_of(report.findings, counts) ? Status::Findings : Status::Clean;
}

}  // namespace culprit::probes
