#include "probes/report/baseline.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "probes/core/secrets.h"
#include "probes/report/curve.h"
#include "probes/report/fingerprint.h"
#include "probes/rules/loss_regression.h"

namespace culprit::probes {
namespace {

/// Below this a loss is mostly rounding, so differences are measured against it instead.
constexpr double kSmallLoss = 1e-3;

/// A loss-regression is a fact about two runs, so the baseline's own says nothing about this one.
bool can_excuse(const Finding& old) { return old.rule != kLossRegression; }

/// A fingerprint may have been made before or after its line's credentials were masked. For such a line
/// it is made again, from the masked text.
std::string pairing_key(const Finding& finding) {
  Site cause = finding.cause;
  cause.source = mask_secrets(cause.source);
  const bool has_secret = cause.source.find("***") != std::string::npos;
  return has_secret ? fingerprint(finding.rule, cause, "") : finding.fingerprint;
}

bool could_meet_again(const Finding& old, const Report& baseline, const Report& report, bool met_error) {
  const auto probe = report.probes.find(old.rule);
  if (probe != report.probes.end() && !probe->second.ran) return false;
  if (!is_complete(report.status)) return false;
  // An error may have cut the baseline short in a step that a limit kept this run from starting.
  if (report.environment.contains("step_limit")) {
    return report.steps_completed >= baseline.steps_completed + (is_error(old) ? 1 : 0);
  }
  return !met_error || report.steps_completed >= baseline.steps_completed;
}

double relative_difference(double value, double expected) {
  if (value == expected || (std::isnan(value) && std::isnan(expected))) return 0;
  if (!std::isfinite(value) || !std::isfinite(expected)) return INFINITY;
  return std::abs(value - expected) / std::max(std::abs(expected), kSmallLoss);
}

struct CurvePair {
  std::string phase, variable;
  const Curve* now;
  const Curve* before;
};

/// The curves that both reports have. Training comes first, since evaluation only follows it astray.
std::vector<CurvePair> shared_curves(const Report& baseline, const Report& report) {
  std::vector<CurvePair> pairs;
  for (const auto& [phase, curves] : report.curves) {
    const auto old_curves = baseline.curves.find(phase);
    if (old_curves == baseline.curves.end()) continue;
    for (const auto& [variable, curve] : curves) {
      if (std::ranges::count(kMeasures, variable) > 0) continue;
      const auto old = old_curves->second.find(variable);
      if (old == old_curves->second.end() || old->second.values.empty() || curve.values.empty()) continue;
      pairs.push_back({phase, variable, &curve, &old->second});
    }
  }
  std::ranges::stable_sort(pairs, std::greater(), [](const CurvePair& pair) {
    return std::pair(pair.phase.starts_with("train"), std::ssize(pair.now->values) * pair.now->stride);
  });
  return pairs;
}

/// The settings in which two runs differ, among those that change a curve.
Json changed_settings(const Report& baseline, const Report& report) {
  Json changed = Json::array();
  for (const char* key : {"seed", "device", "threads", "version"}) {
    if (baseline.environment.value(key, Json()) != report.environment.value(key, Json()))
      changed.push_back(key);
  }
  return changed;
}

std::string why_not_compared(const Report& baseline, const Report& report) {
  const auto has_loss = [](const Report& one) { return !shared_curves(one, one).empty(); };
  const char* reason =
      !has_loss(report) ? "this run recorded none, since no update followed a backward() from a single number"
      : !has_loss(baseline)
          ? "the baseline has none; make a new one with --json, and without --loss-tolerance"
          : "the baseline's is that of another phase";
  return std::string("the loss was not compared: ") + reason;
}

std::optional<Incident> departure(const CurvePair& pair, double tolerance) {
  const auto& [phase, variable, now, before] = pair;
  const std::int64_t steps =
      std::min(std::ssize(now->values) * now->stride, std::ssize(before->values) * before->stride);
  for (std::int64_t step = 0; step < steps; step += std::lcm(now->stride, before->stride)) {
    const double value = now->values[step / now->stride], expected = before->values[step / before->stride];
    const double difference = relative_difference(value, expected);
    if (difference <= tolerance) continue;
    const loss_regression::Evidence evidence{variable, step, value, expected, difference, tolerance};
    return Incident{.rule = std::string(kLossRegression),
                    .symptom = {.phase = phase, .step = step},
                    .evidence = write_evidence(evidence)};
  }
  return std::nullopt;
}

}  // namespace

Excuses::Excuses(const Report& baseline) {
  for (const Finding& old : baseline.findings) {
    if (can_excuse(old)) by_key_.emplace(pairing_key(old), &old);
  }
}

bool Excuses::cover(const Finding& finding) const {
  const auto [first, last] = by_key_.equal_range(pairing_key(finding));
  return std::any_of(first, last, [&](const auto& old) { return old.second->severity >= finding.severity; });
}

const Finding* Excuses::take(const Finding& finding) {
  const std::string key = pairing_key(finding);
  const auto first = by_key_.lower_bound(key);
  return first == by_key_.end() || first->first != key ? nullptr : by_key_.extract(first).mapped();
}

void compare_findings(const Report& baseline, Report& report) {
  Excuses excuses(baseline);
  std::set<const Finding*> paired;
  for (auto* findings : {&report.findings, &report.ignored}) {
    for (Finding& finding : *findings) {
      const Finding* old = excuses.take(finding);
      finding.in_baseline = old != nullptr && old->severity >= finding.severity;
      paired.insert(old);
    }
  }
  const bool met_error =
      std::ranges::any_of(report.findings, is_error) || std::ranges::any_of(report.ignored, is_error);
  report.fixed.emplace();
  for (const Finding& old : baseline.findings) {
    if (!can_excuse(old) || paired.contains(&old) || !could_meet_again(old, baseline, report, met_error))
      continue;
    report.fixed->emplace_back(old).in_baseline.reset();
  }
}

void compare_losses(const Report& baseline, double tolerance, Report& report) {
  std::erase_if(report.findings, [](const Finding& finding) { return finding.rule == kLossRegression; });
  const std::vector<CurvePair> pairs = shared_curves(baseline, report);
  report.probes[std::string(kLossRegression)] =
      pairs.empty() ? ProbeStatus{false, "the run and the baseline have no loss curve in common"}
                    : ProbeStatus{};
  const bool is_watched = report.environment.contains("processes");
  if (pairs.empty() && is_watched && is_complete(report.status))
    report.environment.emplace("unchecked", why_not_compared(baseline, report));

  for (const CurvePair& pair : pairs) {
    std::optional<Incident> incident = departure(pair, tolerance);
    if (!incident) continue;
    // A loss that is not finite is the symptom of a fault that has its own finding.
    const bool explained = !incident->evidence["value"].is_number() &&
                           std::ranges::count(report.findings, "non-finite", &Finding::rule) > 0;
    if (explained) break;
    if (!is_watched) incident->symptom.file = report.subject;
    incident->cause = incident->symptom;
    incident->evidence["changed"] = changed_settings(baseline, report);
    report.findings.insert(std::ranges::find_if_not(report.findings, is_error),
                           describe(std::move(*incident)));
    break;
  }
  refresh_status(report);
}

}  // namespace culprit::probes
