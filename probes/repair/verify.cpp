#include <algorithm>

#include "base/interrupt.h"
#include "engine/config/edit.h"
#include "probes/repair/repair.h"

namespace culprit::probes {
namespace {

/// How often a patch may be extended to the next place that has the same fault.
constexpr int kMostExtensions = 3;

bool is_error(const Finding& finding) { return finding.severity == Severity::Error; }

/// An edit of its line changes a finding's fingerprint, but not its ops and modules.
bool is_same(const Finding& before, const Finding& after) {
  const auto ops = [](const Finding& finding) {
    return std::tie(finding.rule, finding.cause.module, finding.cause.op, finding.symptom.module,
                    finding.symptom.op);
  };
  return before.fingerprint == after.fingerprint || ops(before) == ops(after);
}

/// The steps that a rerun must get through. A run that diverges more slowly needs many more to show it.
std::optional<std::int64_t> horizon(const Report& report, const DiagnosisOptions& options) {
  if (std::ranges::none_of(report.findings, is_error)) return options.steps;
  const bool grew = std::ranges::any_of(
      report.findings, [](const Finding& finding) { return finding.evidence.contains("growth"); });
  return grew ? 20 * report.steps_completed + 1000 : 2 * report.steps_completed + 200;
}

class Verifier {
 public:
  Verifier(const engine::Config& config, const Rerun& rerun, const DiagnosisOptions& options, Report report)
      : config_(config), rerun_(rerun), options_(options.for_rerun()), before_(std::move(report)) {
    options_.steps = horizon(before_, options);
  }

  void verify(Finding& finding) const {
    std::vector<Fix> unfinished;
    for (Fix& fix : finding.fixes) {
      if (fix.patch.is_null()) continue;
      if (auto longer = try_out(finding, fix)) unfinished.push_back(std::move(*longer));
    }
    for (Fix& fix : unfinished) {
      if (std::ranges::any_of(finding.fixes, &Fix::verified)) break;
      for (int i = 0; i < kMostExtensions; ++i) {
        auto longer = try_out(finding, fix);
        if (!longer) break;
        fix = std::move(*longer);
      }
      if (fix.verified) finding.fixes.push_back(std::move(fix));
    }
    std::stable_partition(finding.fixes.begin(), finding.fixes.end(), std::mem_fn(&Fix::verified));
    if (is_interrupted()) return;
    for (Fix& fix : finding.fixes) {
      if (!fix.verified && !fix.patch.is_null()) fix.description += " (a rerun did not bear this out)";
    }
  }

 private:
  /// Marks the fix if it holds. If the fault only moved on, returns the fix with the next one added.
  std::optional<Fix> try_out(const Finding& finding, Fix& fix) const {
    const auto patched = engine::parse_config(engine::apply_patch_to_text(config_, fix.patch), config_.file);
    const Report after = rerun_(patched, options_);
    if (after.status == Status::Error || after.status == Status::Interrupted) return std::nullopt;
    const Finding* left = first_unexpected(finding, after);
    if (left == nullptr) {
      // Another error of the first run ends this one too, and must not end it before the fault is due.
      fix.verified =
          std::ranges::none_of(after.findings, is_error) || after.steps_completed >= before_.steps_completed;
      return std::nullopt;
    }
    const bool follows = left->rule == finding.rule || left->rule == "invalid-op";
    if (!follows || left->fixes.empty() || left->fixes.front().patch.is_null()) return std::nullopt;
    const Fix& next = left->fixes.front();
    Fix longer{fix.description + "; and " + next.description, fix.patch};
    longer.patch.insert(longer.patch.end(), next.patch.begin(), next.patch.end());
    return longer;
  }

  /// The first finding of a rerun that is not one of the first run's other findings, or null.
  const Finding* first_unexpected(const Finding& finding, const Report& after) const {
    std::vector<Finding> others = before_.findings;
    others.erase(std::ranges::find(others, finding.fingerprint, &Finding::fingerprint));
    for (const Finding& found : after.findings) {
      if (found.severity == Severity::Note && found.rule != finding.rule) continue;
      const auto other =
          std::ranges::find_if(others, [&](const Finding& old) { return is_same(old, found); });
      if (other == others.end() || found.fingerprint == finding.fingerprint) return &found;
      others.erase(other);
    }
    return nullptr;
  }

  const engine::Config& config_;
  const Rerun& rerun_;
  DiagnosisOptions options_;
  Report before_;
};

}  // namespace

void verify_fixes(const engine::Config& config, const Rerun& rerun, const DiagnosisOptions& options,
                  Report& report) {
  const Verifier verifier(config, rerun, options, report);
  for (Finding& finding : report.findings) verifier.verify(finding);
}

}  // namespace culprit::probes
