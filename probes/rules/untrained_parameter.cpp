#include "probes/rules/rules.h"

namespace culprit::probes::rules {

Wording untrained_parameter(const Facts& facts) {
  const std::vector<Fact> parameters = facts.evidence["parameters"].items();
  const std::string names = first_of({listing(parameters), "a parameter"});
  const std::string optimizer = first_of({facts.evidence["optimizer"].text(), "optimizer"});
  const bool several = parameters.size() > 1;
  return {
      .severity = Severity::Warning,
      .message = names +
                 (several ? " get gradients but are never updated" : " gets a gradient but is never updated"),
      .cause_label = several ? "no optimizer steps these parameters" : "no optimizer steps this parameter",
      .symptom_label = "the gradients are computed and not used",
      .identity = parameters.empty() ? "" : parameters.front().text(),
      .advice = {facts.evidence["in_optimizer"].is_true()
                     ? "call " + optimizer + ".step() after backward()"
                     : "give " + names + " to an optimizer whose step() is called",
                 "or, to freeze on purpose, call requires_grad_(False), which also saves the work"},
  };
}

}  // namespace culprit::probes::rules
