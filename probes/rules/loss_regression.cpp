#include "probes/rules/rules.h"

namespace culprit::probes::rules {

Wording loss_regression(const Facts& facts) {
  const Fact evidence = facts.evidence;
  const std::string curve =
      phrase("{} ", facts.symptom.phase) + first_of({evidence["variable"].text(), "loss"});
  Wording wording{
      .message = "the " + curve + " leaves the baseline's" + phrase(" at step {}", evidence["step"]) +
                 phrase(": {} against {}", evidence["value"], evidence["baseline"]),
      .identity = curve,
  };
  wording.note(phrase("the relative difference is {}, and the tolerance {}", evidence["difference"],
                      evidence["tolerance"]));
  wording.note(phrase("the two runs also differ in {}, which can move a curve by itself",
                      listing(evidence["changed"].items())));
  wording.advise(
      evidence["step"].number() == 0.0
          ? "it differs from the first step, so look for a change in the data, the weights or the forward"
          : "the first steps agree, so look for a change in the optimizer, the schedule or later data");
  wording.advise("if the change is intended, keep this report as the new baseline");
  return wording;
}

}  // namespace culprit::probes::rules
