#include "probes/rules/rules.h"

namespace culprit::probes::rules {

Wording leaf_inplace(const Facts& facts) {
  const std::string leaf = first_of({tensor_name(facts.evidence["tensor"]), "a leaf tensor"});
  return {
      .message = fmt::format("{} writes in place to {}{}, which requires a gradient", op_of(facts.cause),
                             facts.evidence["view"].is_true() ? "a view of " : "", leaf),
      .cause_label = "written while gradients are recorded",
      .advice = {"if this is an update or an initial value, put it under `with torch.no_grad():`",
                 "if gradients should flow through it, make a new tensor, or write to a clone()"},
  };
}

}  // namespace culprit::probes::rules
