#include "probes/rules/loss_regression.h"

namespace culprit::probes::loss_regression {
namespace {

Wording explain(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  const std::string curve = phrase("{} ", fault.symptom.phase) + first_of({evidence.variable, "loss"});
  Wording wording{.message = "the " + curve + " leaves the baseline's" +
                             phrase(" at step {}", evidence.step) +
                             phrase(": {} against {}", evidence.value, evidence.baseline),
                  .identity = curve};
  wording.note(
      phrase("the relative difference is {}, and the tolerance {}", evidence.difference, evidence.tolerance));
  if (evidence.changed) {
    wording.note(phrase("the two runs also differ in {}, which can move a curve by itself",
                        listing(*evidence.changed)));
  }
  wording.advise(
      evidence.step == 0
          ? "it differs from the first step, so look for a change in the data, the weights or the forward"
          : "the first steps agree, so look for a change in the optimizer, the schedule or later data");
  wording.advise("if the change is intended, keep this report as the new baseline");
  return wording;
}

}  // namespace

const Rule rule = make_rule<Evidence, explain>("loss-regression", {});

}  // namespace culprit::probes::loss_regression
