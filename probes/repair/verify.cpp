#include "probes/repair/verify.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/interrupt.h"
#include "probes/repair/learning.h"

namespace culprit::probes {
namespace {

class Verifier {
 public:
  Verifier(const Finding& finding, const Report& unedited, const Trials& trials)
      : finding_(finding), before_(unedited), trials_(trials) {}

  /// Marks the fix if it holds. If the fault only moved on, returns the fix with the next one added.
  std::optional<Fix> try_out(Fix& fix) const {
    const Report after = trials_.run(fix);
    const Finding* left = first_unexpected(after);
    const std::string objection = objection_to(after, left);
    fix.verified = objection.empty();
    if (trials_.on_verdict) trials_.on_verdict(objection);

    if (left == nullptr || !is_complete(after.status)) return std::nullopt;
    const bool follows = left->rule == finding_.rule || left->rule == "invalid-op";
    if (!follows || left->fixes.empty() || !has_edit(left->fixes.front())) return std::nullopt;
    Fix longer = trials_.join(fix, left->fixes.front());
    longer.description = fix.description + "; and " + left->fixes.front().description;
    return longer;
  }

 private:
  std::string objection_to(const Report& after, const Finding* left) const {
    if (left != nullptr)
      return is_same_fault(finding_, *left) ? "the finding is still there" : "it draws " + left->rule;
    if (after.failure)
      return after.failure->message + (after.failure->help.empty() ? "" : ": ") + after.failure->help;
    if (!is_complete(after.status)) return "it was interrupted";
    // Another error of the unedited run ends this one too, and must not end it before the fault is due.
    if (std::ranges::any_of(after.findings, is_error) && after.steps_completed < before_.steps_completed)
      return "another error ends it sooner";
    return lost_learning(before_, after);
  }

  /// The first finding of a trial that is not one of the unedited run's other findings, or null.
  const Finding* first_unexpected(const Report& after) const {
    std::vector<Finding> others = before_.findings;
    others.erase(std::ranges::find(others, finding_.fingerprint, &Finding::fingerprint));
    for (const Finding& found : after.findings) {
      if (found.severity == Severity::Note && found.rule != finding_.rule) continue;
      const auto other =
          std::ranges::find_if(others, [&](const Finding& old) { return is_same_fault(old, found); });
      if (other == others.end() || found.fingerprint == finding_.fingerprint) return &found;
      others.erase(other);
    }
    return nullptr;
  }

  const Finding& finding_;
  const Report& before_;
  const Trials& trials_;
};

}  // namespace

bool has_edit(const Fix& fix) { return !fix.patch.is_null() || !fix.files.empty(); }

bool is_same_fault(const Finding& before, const Finding& after) {
  const auto ops = [](const Finding& finding) {
    return std::tie(finding.rule, finding.cause.module, finding.cause.op, finding.symptom.module,
                    finding.symptom.op);
  };
  return before.fingerprint == after.fingerprint || ops(before) == ops(after);
}

std::int64_t steps_to_verify(std::span<const Finding> findings, std::int64_t step, bool may_come_later) {
  const bool grew = std::ranges::any_of(
      findings, [](const Finding& finding) { return finding.evidence.contains("growth"); });
  return grew ? 20 * step + 1000 : (may_come_later ? 2 : 1) * step + 200;
}

void verify(Finding& finding, const Report& unedited, const Trials& trials) {
  const Verifier verifier(finding, unedited, trials);
  const auto is_cured = [&] { return std::ranges::any_of(finding.fixes, &Fix::verified); };
  std::vector<Fix> unfinished;
  for (Fix& fix : finding.fixes) {
    if (!has_edit(fix) || (trials.are_costly && is_cured())) continue;
    if (auto longer = verifier.try_out(fix)) unfinished.push_back(std::move(*longer));
    if (!fix.verified && !is_interrupted()) fix.description += " (a rerun did not bear this out)";
  }
  int extensions = 0;
  for (Fix& fix : unfinished) {
    if (is_cured()) break;
    if (!trials.are_costly) extensions = 0;
    while (extensions++ < kMostExtensions) {
      auto longer = verifier.try_out(fix);
      if (!longer) break;
      fix = std::move(*longer);
    }
    if (fix.verified) finding.fixes.push_back(std::move(fix));
  }
  std::stable_partition(finding.fixes.begin(), finding.fixes.end(), std::mem_fn(&Fix::verified));
}

}  // namespace culprit::probes
