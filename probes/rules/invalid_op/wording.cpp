#include "probes/rules/invalid_op/devices.h"
#include "probes/rules/invalid_op/misuses.h"
#include "probes/rules/invalid_op/scaler.h"

namespace culprit::probes::invalid_op {
namespace {

Wording explain_objection(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  Wording wording{.symptom_label = "autograd refuses this", .identity = symptom.op};
  if (evidence.objection == Objection::InferenceTensor) {
    wording.message =
        actor(symptom) + " is given a tensor that was made under inference_mode, which training cannot use";
    if (same_stretch(cause, symptom)) {
      wording.note("the trail breaks here: what made it is older than culprit remembers");
    } else {
      wording.cause_label = "made here under inference_mode, and kept";
    }
    wording.advise(
        "make what is kept under torch.no_grad() in place of inference_mode, or clone() it outside",
        {change::ReplaceInferenceMode{}});
    return wording;
  }
  const char* view =
      evidence.objection == Objection::OneOfManyViews ? "one of several views, as from split or unbind"
      : evidence.objection == Objection::FunctionView ? "a view that a custom Function returned"
                                                      : "a view that was taken with gradients off";
  wording.message = fmt::format("{} writes in place to {}", actor(symptom), view);
  wording.advise("make a new tensor, or write to a clone() of the view",
                 {change::WriteOutOfPlace{.of_leaf = false}});
  return wording;
}

/// A distribution has been given finite values that it does not allow.
Wording explain_constraint(const Fault<Evidence>& fault) {
  const std::string& reason = fault.evidence.reason;
  Wording wording{.message = "a distribution is given values that it does not allow",
                  .symptom_label = "refused here",
                  .notes = {reason.substr(0, reason.rfind(", but"))}};
  show_makers(fault, wording);
  if (reason.starts_with("Expected value")) {
    wording.advise(
        "bring the values into its support, as by scaling or rounding, or use a distribution that has "
        "theirs");
  } else if (reason.starts_with("Expected parameter probs")) {
    wording.advise("pass raw scores as logits=, or make probabilities of them with softmax or sigmoid");
  } else if (says(reason, "GreaterThan")) {
    wording.advise("keep the parameter positive where it is made, as with `F.softplus(x) + 1e-6`");
  } else {
    wording.advise(
        "make the parameter in a way that meets this constraint, as torch.distributions.transform_to does");
  }
  return wording;
}

Wording explain_container(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  Wording wording{.message = fmt::format("{} needs a tensor, and is given a {} of them",
                                         actor(symptom, "a layer"), evidence.container),
                  .symptom_label = "refused here",
                  .identity = symptom.op};
  if (evidence.container == "str") {
    wording.message = actor(symptom, "a layer") + " needs a tensor, and is given a string";
    wording.advise("to unpack a dict, or a model's output in transformers, gives its keys: pick by name");
    return wording;
  }
  show_makers(fault, wording);
  const Site* maker = evidence.made_at.empty() ? nullptr : &evidence.made_at.front();
  const bool has_state = maker != nullptr && op_at(*maker).has(kRecurrent) && evidence.container == "tuple";
  if (has_state) wording.note(actor(*maker) + " returns its outputs together with its last state");
  if (maker != nullptr && same_stretch(*maker, symptom)) {
    wording.advise(
        "put " + first_of({maker->module, "the layer before it"}) +
        " in a module of your own that returns only the tensor: a Sequential hands on all of a result");
  } else if (has_state) {
    wording.advise("unpack that, as in `out, _ = rnn(x)`");
  } else {
    wording.advise(
        "pass the one that is meant, as in `out[0]` or `out.logits`, or join them with torch.stack");
  }
  return wording;
}

void advise_on_matrix(const Fault<Evidence>& fault, Wording& wording) {
  show_makers(fault, wording);
  wording.advise(
      "if a learned variance or noise goes into it, keep that positive, as with `F.softplus(raw) + 1e-4`");
  wording.advise(
      "if it is only nearly singular, add a small multiple of torch.eye to it, or compute it in float64");
}

Wording explain_gradient(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  Wording wording{.identity = symptom.op, .notes = {evidence.reason}};
  if (says_no_derivative(evidence.reason)) {
    wording.message = "backward() needs a gradient that " + actor(symptom) + " does not have";
    wording.symptom_label = "the loss depends on this";
    wording.advise("if the layers before it should learn through it, use an op that has a gradient");
    wording.advise("if it only makes an index, a target or a mask, give it a detach()ed operand");
  } else {
    wording.message = "the gradients that " + actor(symptom) + " returns do not fit its arguments";
    wording.symptom_label = "it is applied here";
    wording.advise(
        "return one gradient for each argument of forward(), with that argument's shape, or None for one "
        "that "
        "needs none");
  }
  return wording;
}

}  // namespace

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  if (evidence.objection) return explain_objection(fault);
  if (std::optional<Wording> misuse = explain_misuse(fault)) return *misuse;
  if (evidence.reason.starts_with("assertion failed"))
    return {.message = evidence.reason,
            .symptom_label = "this does not hold",
            .remedies = {{"make the condition hold, or change it"}}};
  if (evidence.misstep) return explain_misstep(fault);
  if (!evidence.container.empty()) return explain_container(fault);
  if (evidence.stray) return explain_stray(fault);
  if (says_constraint(evidence.reason)) return explain_constraint(fault);
  if (says_no_derivative(evidence.reason) || says_wrong_gradients(evidence.reason))
    return explain_gradient(fault);
  const Op& op = op_at(symptom);
  Wording wording{.message = actor(symptom) + " cannot run" + phrase(": {}", evidence.reason),
                  .cause_label = same_stretch(cause, symptom) ? "" : "what it is given comes from here",
                  .symptom_label = first_of({phrase("given {}", listing(evidence.shapes)), "refused here"}),
                  .identity = symptom.op};
  // Labels and indices are meant to differ from the values beside them.
  const bool may_differ = op.has(kClassLoss | kIndexed) && !says_type(evidence.reason);
  if (evidence.dtypes.size() > 1 && evidence.dtypes.front() != evidence.dtypes.back() && !may_differ) {
    wording.note("the dtypes are " + listing(evidence.dtypes));
  }
  wording.note(phrase("this is the split's last batch, whose size is only {}", evidence.batch_size));

  if (says_many_losses(evidence.reason)) {
    show_makers(fault, wording);
    wording.advise(evidence.hint,
                   {change::WrapOperand{"take the mean of {}", change::At::Symptom, 0, "{}.mean()"}});
    return wording;
  }

  if (op.has(kWantsFinite) && says(evidence.reason, "positive-definite", "singular", "converge")) {
    advise_on_matrix(fault, wording);
    return wording;
  }

  if (evidence.length) {
    wording.note(first_of({phrase("sample {}", evidence.sample), "the batch"}) +
                 phrase(" is {} long, and the model has fewer positions", evidence.length));
    wording.advise("truncate or split the sequences that are too long");
    advise_resize(wording, evidence.layer, "or ", /*is_shared=*/true);
    return wording;
  }

  advise_on_operands(fault, wording);
  return wording;
}

}  // namespace culprit::probes::invalid_op
