#include "probes/rules/rules.h"

namespace culprit::probes::rules {

Wording missing_zero_grad(const Facts& facts) {
  const std::string optimizer = first_of({facts.evidence["optimizer"].text(), "optimizer"});
  const std::string gradient =
      first_of({phrase("the gradient of {}", facts.evidence["tensor"]), "a gradient"});
  return {
      .severity = Severity::Warning,
      .message = fmt::format("{}.step() applies {} again, because nothing cleared it", optimizer, gradient),
      .cause_label = "the last step's gradient is still there",
      .symptom_label = "applied for the second time",
      .identity = optimizer,
      .notes = {"backward() adds to .grad, so each update repeats all earlier ones"},
      .advice = {fmt::format("call {0}.zero_grad() between {0}.step() and the next backward()", optimizer)},
  };
}

}  // namespace culprit::probes::rules
