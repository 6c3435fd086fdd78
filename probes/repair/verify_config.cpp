#include <algorithm>
#include <regex>

#include "engine/config/edit.h"
#include "probes/repair/learning.h"
#include "probes/repair/repair.h"
#include "probes/repair/verify.h"
#include "probes/report/text_edits.h"

namespace culprit::probes {
namespace {

/// Before this step, a trial from the start costs little more than one from a repro.
constexpr std::int64_t kLateStep = 200;

engine::Config patched(const engine::Config& config, const Fix& fix) {
  return engine::parse_config(engine::apply_patch_to_text(config, fix.patch), config.file);
}

/// A repro's saved state would undo an edit of a constructor, or of code that ran before it starts.
bool acts_in_each_step(const Fix& fix) {
  static const std::regex step_code(
      R"(/(phases/\d+/step|functions/\w+/body|modules/\w+/(forward|methods))(/.*)?)");
  return has_edit(fix) && std::all_of(fix.patch.begin(), fix.patch.end(), [](const Json& change) {
           return std::regex_match(change.at("path").get<std::string>(), step_code);
         });
}

/// The report of a run of the repro with the fix, if that still ends in an error of the finding's rule. No
/// other outcome proves anything, since the rules have not seen the run from its start.
std::optional<Report> failure_on(const TemporaryRepro& repro, const Fix& fix, const Finding& finding,
                                 const Diagnose& diagnose, const DiagnosisOptions& options) {
  if (!is_error(finding) || !acts_in_each_step(fix)) return std::nullopt;
  Report report = run_repro(patched(repro.config, fix), diagnose, options);
  std::erase_if(report.findings,
                [&](const Finding& found) { return !is_error(found) || found.rule != finding.rule; });
  if (report.findings.empty()) return std::nullopt;
  return report;
}

DiagnosisOptions trial_options(const DiagnosisOptions& options, const Report& unedited) {
  DiagnosisOptions trial = options.for_rerun();
  trial.is_trial = true;
  if (std::ranges::none_of(unedited.findings, is_error)) return trial;
  const std::int64_t most = steps_to_verify(unedited.findings, unedited.steps_completed, true),
                     least = steps_to_verify(unedited.findings, unedited.steps_completed, false);
  trial.steps = std::min(most, options.steps.value_or(most));
  // A trial with the same losses has met the very state that failed, and has not just put the fault off.
  trial.has_run_enough = [&unedited, least](const Report& so_far) {
    return so_far.steps_completed >= least && has_same_losses(unedited, so_far);
  };
  return trial;
}

std::optional<Fix> extend(const engine::Config& config, const Fix& applied, const Finding& left) {
  if (left.fixes.empty() || !has_edit(left.fixes.front())) return std::nullopt;
  const Fix& next = left.fixes.front();
  Fix both{next.description, applied.patch};
  both.patch.insert(both.patch.end(), next.patch.begin(), next.patch.end());
  both.edits = edits_between(config.text, engine::apply_patch_to_text(config, both.patch));
  return both;
}

}  // namespace

bool is_worth_a_repro(const Report& report) {
  if (report.steps_completed < kLateStep || std::ranges::count_if(report.findings, is_error) != 1)
    return false;
  const Finding& error = report.findings.front();
  // An edit has to be in force long before an overflow that builds up.
  return !is_growth(error) && error.cause.tick > error.symptom.tick - kLateStep / 2 &&
         std::ranges::any_of(error.fixes, acts_in_each_step);
}

void verify_fixes(const engine::Config& config, const Diagnose& diagnose, const DiagnosisOptions& options,
                  Report& report, const TemporaryRepro* repro) {
  const Report unedited = report;
  const DiagnosisOptions trial = trial_options(options, unedited);
  for (Finding& finding : report.findings) {
    if (options.stop_at_first_cure && options.is_known && options.is_known(finding)) continue;
    const auto run = [&](const Fix& fix) {
      auto failure = repro != nullptr ? failure_on(*repro, fix, finding, diagnose, options) : std::nullopt;
      return failure ? std::move(*failure) : diagnose(patched(config, fix), trial);
    };
    const Trials trials{.run = run,
                        .extend = std::bind_front(extend, std::cref(config)),
                        .stop_at_first_cure = options.stop_at_first_cure};
    if (verify(finding, unedited, trials) && options.stop_at_first_cure) return;
  }
}

}  // namespace culprit::probes
