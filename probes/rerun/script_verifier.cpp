#include "probes/rerun/script_verifier.h"

#include <fmt/core.h>

#include <algorithm>

#include "probes/repair/script/propose.h"
#include "probes/repair/verify.h"

namespace culprit::probes::rerun {
namespace {

/// A rerun may be silent for twice as long as the whole first run took, and this much more.
constexpr double kSecondsOfGrace = 30;

std::string why_not_shown(const Report& control, Isolation isolation) {
  if (!control.failure) return "Seed it, and see that it does not resume from what its first run saved";
  return fmt::format("In that rerun {}{}", text_of(*control.failure),
                     isolation == Isolation::All ? ". If it needs the network, add --isolate files" : "");
}

}  // namespace

void ScriptVerifier::note(const watch::Record& record) {
  if (record.kind == "seeded") {
    seeds_.emplace(record.fields.value("process", ""), record.fields.value("seed", Json()));
  } else if (record.kind == "progress") {
    steps_ = std::max(steps_, record.fields.value("steps", std::int64_t{0}));
  } else if (record.incident) {
    reported_by_[record.incident->rule] = 2 * steps_;  // Progress is recorded at powers of two.
  }
}

/// A warning may come long after the step that it tells of.
std::int64_t ScriptVerifier::step_of(const Finding& finding) const {
  if (is_error(finding) && finding.symptom.step) return *finding.symptom.step;
  const auto reported = reported_by_.find(finding.rule);
  return reported != reported_by_.end() ? reported->second : steps_;
}

std::int64_t ScriptVerifier::steps_for(const Finding& finding, std::int64_t step, bool may_come_later) const {
  const std::int64_t steps = steps_to_verify({&finding, 1}, step, may_come_later);
  return std::min(steps, watching_.steps.value_or(steps));
}

Report ScriptVerifier::run(const Rerun& rerun, const std::string& purpose) {
  progress_.on_info(fmt::format("rerun {} of at most {}: {}", ++reruns_, most_reruns_, purpose));
  return run_again(watching_, isolation_, rerun);
}

bool ScriptVerifier::verify_finding(Finding& finding, const Report& first) {
  Rerun rerun{.steps = steps_for(finding, step_of(finding), false),
              .seeds = seeds_,
              .patience = 2 * first.seconds + kSecondsOfGrace};
  rerun.on_progress = [&](std::int64_t step) { progress_.on_step(step, rerun.steps); };
  for (const Finding& other : first.findings) {
    if (other.fingerprint != finding.fingerprint) rerun.known.push_back(other.fingerprint);
  }

  Report control = run(rerun, fmt::format("as it is, for up to {} steps", rerun.steps));
  const auto again = std::ranges::find(control.findings, finding.fingerprint, &Finding::fingerprint);
  if (again == control.findings.end()) {
    progress_.on_info(fmt::format("the unedited program did not show {} again, so no edit can be proved. {}",
                                  finding.rule, why_not_shown(control, isolation_)));
    return false;
  }
  if (again->symptom.step != finding.symptom.step)
    rerun.steps = steps_for(finding, std::max(step_of(finding), step_of(*again)), true);
  // The control stops at its error, and the first run may have gone on to other findings.
  for (const Finding& other : first.findings) {
    const auto is_same = std::bind_front(is_same_fault, std::cref(other));
    if (std::ranges::none_of(control.findings, is_same)) control.findings.push_back(other);
  }

  const auto run_trial = [&](const Fix& fix) {
    rerun.fix = &fix;
    return run(rerun, fix.description);
  };
  const auto extend = [&](const Fix& applied, Finding left) -> std::optional<Fix> {
    propose_script_fixes(first.interpreter, {&left, 1}, &applied, watching_.command);
    if (left.fixes.empty() || !has_edit(left.fixes.front())) return std::nullopt;
    return left.fixes.front();
  };
  const auto tell = [&](const std::string& objection) {
    progress_.on_info(objection.empty() ? "  verified" : "  not verified: " + objection);
  };
  return verify(finding, control,
                {.run = run_trial, .extend = extend, .on_verdict = tell, .stop_at_first_cure = true});
}

const Finding* ScriptVerifier::verify_first(Report& report,
                                            const std::function<bool(const Finding&)>& wanted) {
  std::vector<Finding*> candidates;
  for (Finding& finding : report.findings) {
    const std::int64_t edits = std::ranges::count_if(finding.fixes, has_edit);
    if (edits == 0 || !wanted(finding)) continue;
    candidates.push_back(&finding);
    most_reruns_ += 1 + edits + kMostExtensions;
  }
  for (Finding* finding : candidates) {
    if (verify_finding(*finding, report)) return finding;
  }
  return nullptr;
}

}  // namespace culprit::probes::rerun
