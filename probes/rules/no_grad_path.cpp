#include "probes/rules/rules.h"

namespace culprit::probes::rules {

Wording no_grad_path(const Facts& facts) {
  const Fact cut = facts.evidence["cut"];
  const std::string op = op_of(facts.cause);
  Wording wording{.cause_label = "the graph is cut here",
                  .symptom_label = "backward() starts from a value with no graph"};
  if (cut.is("op")) {
    wording.message = actor(facts.cause) + " has no gradient";
    wording.advise("build the loss from the values before " + op +
                   ", such as the raw scores, and use its result only for metrics");
  } else if (cut.is("detach")) {
    wording.message = op_of(facts.cause, "a detach") + " cut the graph";
    wording.advise(
        "build the loss from the tensor itself; detach(), .data, .item() and torch.tensor() all drop its "
        "graph");
  } else if (cut.is("no-grad")) {
    wording.message = actor(facts.cause, "the forward") + " ran with gradients turned off";
    wording.cause_label = "no graph is recorded here";
    wording.advise("run the forward and the loss outside no_grad, or do not call backward() here");
  } else if (cut.is("frozen")) {
    wording.message = "every parameter behind the loss is frozen";
    wording.cause_label = "nothing here requires a gradient";
    wording.advise("call requires_grad_(True) on the part that should learn");
  } else {
    wording.message = "nothing behind the loss requires a gradient";
    wording.cause_label = "nothing here requires a gradient";
    wording.advise(
        "compute the loss from the model's output, or call requires_grad_() on the input whose gradient you "
        "want");
  }
  wording.message += ", so backward() has nothing to follow";
  wording.note("setting requires_grad on the loss would silence PyTorch's error, and train nothing");
  return wording;
}

}  // namespace culprit::probes::rules
