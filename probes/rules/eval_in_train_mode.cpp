#include "probes/rules/rules.h"

namespace culprit::probes::rules {

Wording eval_in_train_mode(const Facts& facts) {
  const auto& [cause, symptom, evidence] = facts;
  const std::string type = evidence["layer_type"].text();
  const std::string layer =
      first_of({phrase("{} ({})", symptom.module, type), symptom.module, type, actor(symptom, "a layer")});
  const bool normalises = type.find("Norm") != std::string::npos || op_mentions(symptom, {"norm"});
  return {
      .severity = Severity::Warning,
      .message = fmt::format("{} runs in train mode {}", layer,
                             first_of({phrase("in phase {}, which takes no gradients", symptom.phase),
                                       "while no gradients are taken"})),
      .cause_label = cause.op.empty() ? "nothing here calls eval()" : "train mode is still on",
      .symptom_label = normalises ? "updates its statistics from this data" : "drops values at random",
      .identity = symptom.phase,
      .notes = {normalises
                    ? "each result depends on the rest of its batch, and evaluation data leaks into the model"
                    : "results are noisy, and worse than the model really is"},
      .advice = {"call eval() on the model before evaluating, and train() before training again"},
  };
}

}  // namespace culprit::probes::rules
