#include "probes/rules/no_grad_path/evidence.h"

namespace culprit::probes::no_grad_path {
namespace {

Wording explain_term(const Fault<Evidence>& fault) {
  Wording wording{.message = "a term of the loss has no gradient, so nothing learns from it",
                  .cause_label = "its graph is cut here",
                  .symptom_label = "it is added here, as a constant"};
  if (fault.evidence.cut == Cut::Gradient) {
    advise_on_gradient(wording);
  } else if (op_at(fault.cause).has(kInspects)) {
    wording.advise("add the tensor itself, since a Python number has no graph", {change::KeepGraph{}});
  } else {
    wording.advise("compute it from the values before " + quoted_op(fault.cause) +
                   ", such as probabilities in place of predicted classes");
  }
  wording.advise("or, if it is only to be reported, keep it out of the loss");
  return wording;
}

Wording explain(const Fault<Evidence>& fault) {
  if (fault.evidence.term) return explain_term(fault);
  const Site& cause = fault.cause;
  const std::optional<Cut> cut = fault.evidence.cut;
  Wording wording{.cause_label = "the graph is cut here",
                  .symptom_label = "backward() starts from a value with no graph"};
  if (cut == Cut::Detach || (cut == Cut::Op && op_at(cause).has(kInspects | kImports))) {
    wording.message = quoted_op(cause, "a detach") + " cut the graph";
    wording.advise(
        "build the loss from the tensor itself; detach(), .data, .item() and torch.tensor() all drop its "
        "graph",
        {change::KeepGraph{}});
  } else if (cut == Cut::Op) {
    wording.message = actor(cause) + " has no gradient";
    wording.advise("build the loss from the values before " + quoted_op(cause) +
                       ", such as the raw scores, and use its result only for metrics",
                   {change::KeepGraph{}});
  } else if (fault.evidence.rebinds) {
    wording.message = "an update by hand has replaced a weight with a plain tensor";
    wording.cause_label = "this makes a new tensor, which needs no gradient";
    wording.advise("update it in place, as in `w -= rate * w.grad`, and then set `w.grad = None`");
  } else if (cut == Cut::NoGrad) {
    wording.message = actor(cause, "the forward") + " ran with gradients turned off";
    wording.cause_label = cause.op.empty() ? "gradients are turned off here" : "no graph is recorded here";
    wording.advise("run the forward and the loss outside no_grad, or do not call backward() here",
                   {change::EnableGradients{}});
  } else if (cut == Cut::Sample) {
    wording.message = "the loss is computed from a sample, which has no gradient";
    advise_on_sampling(wording);
  } else if (cut == Cut::Gradient) {
    wording.message = "the loss is computed from a gradient that was taken without create_graph";
    advise_on_gradient(wording);
  } else if (cut == Cut::Checkpoint) {
    wording.message = "a reentrant checkpoint recorded no graph for " + first_of({cause.module, "its block"});
    wording.cause_label = "no graph is recorded here";
    wording.note("it records one only if an input needs a gradient, and behind frozen layers none does");
    wording.advise("call checkpoint() with use_reentrant=False", {change::NonReentrant{}});
  } else if (cut == Cut::Frozen) {
    wording.message = "every parameter behind the loss is frozen";
    wording.cause_label = "nothing here requires a gradient";
    wording.note(
        phrase("the optimizer has {}, which the loss is not computed from", listing(fault.evidence.unused)));
    const bool has_unused = !fault.evidence.unused.empty();
    if (has_unused)
      wording.advise("if that is a new head, assign it to the attribute that the model's forward calls");
    wording.advise("call requires_grad_(True) on the part that should learn");
    if (!has_unused) wording.remedies.back().changes = {change::Unfreeze{}};
  } else {
    wording.message = cut ? "nothing behind the loss requires a gradient" : "the loss has no graph";
    wording.cause_label = "nothing here requires a gradient";
    if (!cut) wording.note("if it was cut, that was earlier than culprit remembers");
    wording.advise(
        "compute the loss from the model's output, or call requires_grad_() on the input whose gradient you "
        "want");
  }
  wording.message += ", so backward() has nothing to follow";
  wording.note("setting requires_grad on the loss would silence PyTorch's error, and train nothing");
  return wording;
}

constexpr std::array kDetectors{&kRoot, &kTerms};

}  // namespace

extern const Rule rule = make_rule<Evidence, explain>("no-grad-path", kDetectors);

}  // namespace culprit::probes::no_grad_path
