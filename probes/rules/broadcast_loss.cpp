#include "probes/rules/rules.h"

namespace culprit::probes::rules {

Wording broadcast_loss(const Facts& facts) {
  const std::string shapes = listing(facts.evidence["shapes"].items());
  const Fact result = facts.evidence["broadcast_shape"];
  return {
      .severity = Severity::Warning,
      .message = fmt::format("{} broadcasts {}{}", op_of(facts.symptom, "the loss"),
                             first_of({phrase("shapes {}", shapes), "its input and target"}),
                             phrase(" to {}", result)),
      .cause_label = "input and target differ in shape",
      .notes = {"predictions are compared with targets that are not their own, so the model learns only "
                "their average"},
      .advice = {"give both one shape, with squeeze(-1) on the one or unsqueeze(-1) on the other"},
  };
}

}  // namespace culprit::probes::rules
