#include "probes/report/masking.h"

#include <fmt/format.h>

#include <algorithm>

#include "probes/core/secrets.h"

namespace culprit::probes {
namespace {

bool holds_secret(const TextEdit& edit) {
  return mask_secrets(edit.removed) != edit.removed || mask_secrets(edit.added) != edit.added;
}

void mask_command(Report& report) {
  const Json saved = report.environment.value("command", Json());
  if (!saved.is_array() || !std::ranges::all_of(saved, &Json::is_string)) return;
  const auto command = saved.get<std::vector<std::string>>(), masked = mask_secrets(command);
  report.environment["command"] = masked;
  // Only the arguments show where a secret with spaces in it ends.
  if (report.subject == fmt::to_string(fmt::join(command, " ")))
    report.subject = fmt::to_string(fmt::join(masked, " "));
}

}  // namespace

void mask_secrets_in(Finding& finding) {
  for (Fix& fix : finding.fixes) {
    const bool in_patch = masked_json(fix.patch) != fix.patch;
    if (in_patch) fix.patch = nullptr;
    if (in_patch || std::ranges::any_of(fix.edits, holds_secret)) fix.edits.clear();
  }
  finding = masked_json(finding).get<Finding>();
}

void mask_secrets_in(Failure& failure) {
  failure = {mask_secrets(failure.message), mask_secrets(failure.help),
             masked_json(failure.site).get<Site>()};
}

void mask_secrets_in(Report& report) {
  mask_command(report);
  mask_path(report.subject);
  report.environment = masked_json(std::move(report.environment));
  for (Finding& finding : report.findings) mask_secrets_in(finding);
  for (Finding& finding : report.ignored) mask_secrets_in(finding);
  if (report.fixed) {
    for (Finding& finding : *report.fixed) mask_secrets_in(finding);
  }
  if (report.failure) mask_secrets_in(*report.failure);
  for (auto& [name, probe] : report.probes) probe.reason = mask_secrets(probe.reason);
  for (Undecided& question : report.undecided) {
    question = {mask_secrets(question.message), masked_json(question.site).get<Site>()};
  }
}

}  // namespace culprit::probes
