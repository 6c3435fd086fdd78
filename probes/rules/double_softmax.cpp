#include "probes/rules/rules.h"

namespace culprit::probes::rules {

Wording double_softmax(const Facts& facts) {
  const std::string first = actor(facts.cause, "a softmax");
  return {
      .severity = Severity::Warning,
      .message =
          fmt::format("{} takes the output of {} for raw scores", op_of(facts.symptom, "the loss"), first),
      .cause_label = "this makes probabilities",
      .symptom_label = "this turns its input into probabilities again",
      .notes = {"scores between 0 and 1 can never be confident, so the loss stays high and the gradients are "
                "weak"},
      .advice = {"give the loss the raw scores, and apply " + op_of(facts.cause, "softmax") +
                 " only where you need probabilities"},
  };
}

}  // namespace culprit::probes::rules
