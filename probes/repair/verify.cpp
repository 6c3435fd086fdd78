#include "probes/repair/verify.h"

#include <algorithm>

#include "base/interrupt.h"
#include "probes/repair/learning.h"
#include "probes/report/text_edits.h"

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
    if (left->rule != finding_.rule && left->rule != "invalid-op") return std::nullopt;
    std::optional<Fix> longer = trials_.extend(fix, *left);
    if (!longer || std::ranges::count(finding_.fixes, longer->edits, &Fix::edits) > 0) return std::nullopt;
    const bool is_repeat = fix.description.find(longer->description) != std::string::npos;
    if (is_repeat && had_no_effect(fix, *left)) return std::nullopt;
    longer->description = fix.description + "; and " + longer->description;
    return longer;
  }

 private:
  /// Whether the fault is where it was and comes no later. The same code may stand in a second place too.
  bool had_no_effect(const Fix& fix, const Finding& left) const {
    const auto time_of = [](const Site& site) { return std::tie(site.epoch, site.step); };
    return left.fingerprint == finding_.fingerprint && time_of(left.symptom) <= time_of(finding_.symptom) &&
           line_after(fix.edits, finding_.cause) == left.cause.line &&
           line_after(fix.edits, finding_.symptom) == left.symptom.line;
  }

  std::string objection_to(const Report& after, const Finding* left) const {
    if (left != nullptr)
      return is_same_fault(finding_, *left) ? "the finding is still there" : "it draws " + left->rule;
    if (after.failure) return text_of(*after.failure);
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

bool is_growth(const Finding& finding) { return finding.evidence.contains("growth"); }

std::string text_of(const Failure& failure) {
  return failure.help.empty() ? failure.message : failure.message + ": " + failure.help;
}

bool is_same_fault(const Finding& before, const Finding& after) {
  const auto ops = [](const Finding& finding) {
    return std::tie(finding.rule, finding.cause.module, finding.cause.op, finding.symptom.module,
                    finding.symptom.op);
  };
  return before.fingerprint == after.fingerprint || ops(before) == ops(after);
}

std::int64_t steps_to_verify(std::span<const Finding> findings, std::int64_t step, bool may_come_later) {
  if (std::ranges::any_of(findings, is_growth)) return 20 * step + 1000;
  return (may_come_later ? 2 : 1) * step + 200;
}

bool verify(Finding& finding, const Report& unedited, const Trials& trials) {
  const Verifier verifier(finding, unedited, trials);
  const auto is_cured = [&] { return std::ranges::any_of(finding.fixes, &Fix::verified); };
  std::vector<Fix> unfinished;
  for (Fix& fix : finding.fixes) {
    if (!has_edit(fix) || (trials.stop_at_first_cure && is_cured())) continue;
    if (auto longer = verifier.try_out(fix)) unfinished.push_back(std::move(*longer));
    if (!fix.verified && !is_interrupted()) fix.description += " (a rerun did not bear this out)";
  }
  int extensions = 0;
  for (Fix& fix : unfinished) {
    if (is_cured()) break;
    while (extensions++ < kMostExtensions) {
      auto longer = verifier.try_out(fix);
      if (!longer) break;
      fix = std::move(*longer);
    }
    if (fix.verified) finding.fixes.push_back(std::move(fix));
  }
  std::stable_partition(finding.fixes.begin(), finding.fixes.end(), std::mem_fn(&Fix::verified));
  return is_cured();
}

}  // namespace culprit::probes
