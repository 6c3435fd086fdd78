#include "cli/output/known_findings.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/input_error.h"
#include "cli/console/log.h"
#include "cli/report/repository.h"
#include "cli/report/saved.h"
#include "probes/core/rule.h"
#include "probes/report/baseline.h"
#include "probes/report/fingerprint.h"
#include "probes/rules/registry.h"

namespace culprit::cli {
namespace {

probes::Ignore parse_ignore(const std::string& text) {
  const std::string reason = "--ignore " + text;
  if (probes::is_fingerprint(text)) return {.fingerprint = text, .reason = reason};
  const std::size_t at = std::min(text.find('@'), text.size());
  require_rule(text.substr(0, at));
  return {.rule = text.substr(0, at), .place = text.substr(std::min(at + 1, text.size())), .reason = reason};
}

}  // namespace

std::vector<Option> KnownOptions::options() {
  return {{"--baseline OLD.json", &baseline, "Do not fail on findings that this report has"},
          {"--ignore WHAT", &ignore, "Silence RULE, RULE@FILE:LINE, RULE@POINTER or a fingerprint"}};
}

KnownFindings::KnownFindings(const KnownOptions& options) : baseline_file_(options.baseline) {
  for (const std::string& text : options.ignore) ignores_.push_back(parse_ignore(text));
  if (baseline_file_.empty()) return;
  for (Report& report : load_reports(baseline_file_)) {
    const std::filesystem::path subject = resolved_path(report.subject);
    baseline_[subject] = std::move(report);
  }
}

const Report* KnownFindings::baseline_of(const std::string& subject) const {
  const auto found =
      one_subject_ && baseline_.size() == 1 ? baseline_.begin() : baseline_.find(resolved_path(subject));
  return found == baseline_.end() ? nullptr : &found->second;
}

bool KnownFindings::is_ignored(const Finding& finding) const {
  return probes::first_match(ignores_, finding) != nullptr;
}

FindingTest KnownFindings::test_for(const std::string& subject) const {
  const Report* old = baseline_of(subject);
  if (old == nullptr) return [this](const Finding& finding) { return is_ignored(finding); };
  return [this, excuses = probes::Excuses(*old)](const Finding& finding) {
    return is_ignored(finding) || excuses.cover(finding);
  };
}

void KnownFindings::apply(Report& report, std::optional<double> loss_tolerance) const {
  if (!baseline_.empty()) {
    const Report nothing;
    const Report* old = baseline_of(report.subject);
    if (old == nullptr) {
      log_warning(
          fmt::format("{} has no report on {}, so all its findings are new", baseline_file_, report.subject));
      old = &nothing;
    }
    if (loss_tolerance) probes::compare_losses(*old, *loss_tolerance, report);
    probes::compare_findings(*old, report);
  }
  probes::apply_ignores(ignores_, report);
}

void require_rule(const std::string& name) {
  std::vector<std::string> rules;
  for (const probes::Rule* rule : probes::all_rules()) rules.emplace_back(rule->name);
  if (std::ranges::count(rules, name) > 0) return;
  const std::string nearest = suggest_spelling(name, rules);
  throw InputError(fmt::format("`{}` is not a rule", name),
                   nearest.empty() ? "`culprit explain` lists the rules" : nearest);
}

}  // namespace culprit::cli
