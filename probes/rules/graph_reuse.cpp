#include "probes/rules/rules.h"

namespace culprit::probes::rules {

Wording graph_reuse(const Facts& facts) {
  const bool carried = facts.evidence["carried"].is_true();
  const std::string tensor = first_of(
      {tensor_name(facts.evidence["tensor"]), phrase("an input of {}", actor(facts.cause, "")), "a tensor"});
  Wording wording{
      .message = carried ? tensor + " carries an earlier step's graph, which backward() has freed"
                         : "a second backward() goes through " + tensor + ", whose graph the first one freed",
      .cause_label =
          carried ? "this brings the old graph into the new step" : "both backward passes go through this",
      .symptom_label = "this backward() reaches the freed graph",
      .chain_label = "the first backward() freed the graph here",
  };
  if (carried) {
    wording.note(
        "retain_graph=True is no cure: the graph would grow with every step, and hold outdated weights");
    wording.advise(
        "detach what is carried between steps, as in `state = state.detach()`, or compute it anew in each "
        "step");
  } else {
    wording.advise("add the losses and call backward() once, or pass retain_graph=True to the first call");
    wording.advise("if the second loss should not train the shared part, detach() its input");
  }
  return wording;
}

}  // namespace culprit::probes::rules
