#include "probes/rules/rules.h"

namespace culprit::probes::rules {

Wording invalid_op(const Facts& facts) {
  const auto& [cause, symptom, evidence] = facts;
  const std::vector<Fact> shapes = evidence["shapes"].items(), dtypes = evidence["dtypes"].items();
  const std::string given = phrase("given {}", listing(shapes));
  const bool elsewhere = !same_stretch(cause, symptom);
  Wording wording{
      .message = actor(symptom) + " cannot run" + phrase(": {}", evidence["reason"]),
      .cause_label = elsewhere ? "what it is given comes from here" : "",
      .symptom_label = first_of({given, "refused here"}),
      .identity = symptom.op,
  };
  if (dtypes.size() > 1 && dtypes.front().text() != dtypes.back().text())
    wording.note("the dtypes are " + listing(dtypes));
  wording.note(phrase("this is the split's last batch, whose size is only {}", evidence["batch_size"]));

  wording.advise(resize_advice(evidence["layer"]));
  wording.shows_layer = true;
  wording.advise(evidence["hint"].text());
  if (evidence["batch_size"].known()) {
    wording.advise("take the batch size from the input's shape, or drop the short batch with drop_last");
  }
  if (wording.advice.empty()) wording.advise("change what " + op_of(symptom, "this op") + " is given to fit");
  return wording;
}

}  // namespace culprit::probes::rules
