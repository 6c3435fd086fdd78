#include "cli/report/story.h"

#include <fmt/core.h>

#include <algorithm>

#include "cli/report/excerpt.h"
#include "cli/report/printable.h"
#include "probes/watch/stall.h"

namespace culprit::cli {
namespace {

using probes::Status;

void append(std::string& list, std::string_view item, std::string_view separator = ", ") {
  list.append(list.empty() ? "" : separator).append(item);
}

std::int64_t count_of(const Report& report, Severity severity) {
  return std::ranges::count(report.findings, severity, &Finding::severity);
}

std::string tally_of(const Report& report) {
  std::string tally;
  for (const Severity severity : {Severity::Error, Severity::Warning, Severity::Note}) {
    if (const std::int64_t count = count_of(report, severity))
      append(tally, counted(count, name_of(severity)));
  }
  return tally.empty() ? "no findings" : tally;
}

std::string extras_of(const Report& report) {
  std::string extras;
  const auto known = std::ranges::count(report.findings, std::optional(true), &Finding::in_baseline);
  if (report.fixed && !report.findings.empty()) {
    append(extras, fmt::format("{} new, {} in the baseline", std::ssize(report.findings) - known, known));
  }
  if (report.fixed && !report.fixed->empty()) append(extras, fmt::format("{} fixed", report.fixed->size()));
  if (!report.ignored.empty()) append(extras, fmt::format("{} ignored", report.ignored.size()));
  if (!report.undecided.empty()) append(extras, fmt::format("{} undecided", report.undecided.size()));
  return extras.empty() ? "" : " (" + extras + ")";
}

std::string_view kind_of(const Report& report) {
  if (report.status == Status::Error) return "not diagnosed";
  if (report.status == Status::Interrupted) return "interrupted";
  if (has_any(report, Severity::Error)) return report.fixed ? "with new errors" : "with errors";
  if (has_any(report, Severity::Warning)) return report.fixed ? "with new warnings" : "with warnings";
  return report.status == Status::Findings ? "with only the baseline's findings" : "clean";
}

/// Then the probe of CUDA's launches had nothing to check. Under `watch`, every process that starts CUDA
/// loads it.
bool used_no_gpu(const Report& report, const probes::ProbeStatus& cupti) {
  return report.environment.value("device", probes::Json()) == "cpu" ||
         cupti.reason.ends_with("by no CUDA process");
}

}  // namespace

std::vector<Stop> path_of(const Finding& finding) {
  std::vector<Stop> path;
  const auto add = [&](const Site& site, Role role) {
    if (!path.empty() && same_stretch(path.back().site, site)) {
      if (site.label.empty() || site.label == path.back().site.label) return;
      if (path.back().site.label.empty()) return void(path.back().site.label = site.label);
    }
    if (site.line > 0 || !site.label.empty()) path.push_back({site, role});
  };
  add(finding.cause, Role::Cause);
  for (const Site& site : finding.chain) add(site, Role::Between);
  add(finding.symptom, Role::Symptom);
  return path;
}

std::string moment_of(const Finding& finding) {
  Site when = finding.symptom.step ? finding.symptom : finding.cause;
  if (finding.cause.rank) when.rank = finding.cause.rank;
  return moment_of(when);
}

std::string help_text(const probes::Fix& fix) {
  if (fix.verified) return fix.description + " (verified by a rerun)";
  return fix.description + (edits_a_script(fix) ? " (not verified)" : "");
}

bool edits_a_script(const probes::Fix& fix) { return !fix.edits.empty() && !fix.edits.front().file.empty(); }

std::vector<std::string> script_edit_lines(const probes::Fix& fix) {
  std::vector<std::string> lines;
  if (!edits_a_script(fix)) return lines;
  for (const probes::TextEdit& edit : fix.edits) {
    lines.push_back(place_of({.file = edit.file, .line = edit.line}));
    for (const std::string_view line : lines_of(edit.removed)) lines.push_back(fmt::format("- {}", line));
    for (const std::string_view line : lines_of(edit.added)) lines.push_back(fmt::format("+ {}", line));
  }
  return lines;
}

std::string ignored_text(const Finding& finding) {
  return fmt::format("{}: {} ({}). Reason: {}", finding.rule, finding.message, place_of(finding.cause),
                     finding.ignored_because);
}

bool counts(const Finding& finding, Severity least) {
  return finding.severity >= least && finding.in_baseline != true;
}

bool has_any(const Report& report, Severity least) {
  return std::ranges::any_of(report.findings, [&](const Finding& finding) { return counts(finding, least); });
}

/// A script may only evaluate, or take gradients and update nothing.
std::string work_without_steps(const Report& report) {
  const auto ops = report.environment.find("ops");
  if (ops == report.environment.end() || !ops->is_number_integer() || *ops <= 0)
    return ", with no step completed";
  return fmt::format(" in {}, with no update of any weight", counted(ops->get<std::int64_t>(), "op"));
}

std::string verdict_of(const Report& report) {
  const std::string steps = counted(report.steps_completed, "step");
  switch (report.status) {
    case Status::Error:
      return "could not diagnose" +
             (report.findings.empty() ? "" : " to the end; " + tally_of(report) + " before that");
    case Status::Interrupted:
      return fmt::format("interrupted after {}, with {} so far", steps, tally_of(report));
    default:
      return tally_of(report) +
             (report.steps_completed > 0 ? " after " + steps : work_without_steps(report)) +
             extras_of(report);
  }
}

std::string verdict_of(Reports reports) {
  std::map<std::string_view, int, std::greater<>> kinds;
  for (const Report& report : reports) ++kinds[kind_of(report)];
  std::string text;
  for (const auto& [kind, count] : kinds) append(text, fmt::format("{} {}", count, kind));
  return counted(std::ssize(reports), "config") + ": " + text;
}

std::vector<std::string> gaps_of(const Report& report) {
  if (report.status == Status::Error) return {};
  std::map<std::string, std::string> by_reason;
  for (const auto& [name, probe] : report.probes) {
    if (!probe.ran && !(name == "cupti" && used_no_gpu(report, probe))) append(by_reason[probe.reason], name);
  }
  std::vector<std::string> gaps;
  gaps.reserve(by_reason.size());
  for (const auto& [reason, names] : by_reason)
    gaps.push_back(reason.empty() ? names : fmt::format("{} ({})", names, reason));
  return gaps;
}

std::vector<std::string> stall_of(const Report& report) {
  return lines_of(
      probes::read_evidence<probes::watch::Stall>(report.environment.value("stall", probes::Json())));
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace culprit::cli
