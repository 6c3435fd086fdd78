#include "probes/rules/untrained_parameter/evidence.h"

namespace culprit::probes::untrained_parameter {
namespace {

struct Subject {
  std::string names, optimizer;
  bool several;

  /// The names, and the words that agree with them.
  std::string with(const char* one, const char* many) const { return names + " " + (several ? many : one); }
};

void explain_left_out(const Evidence& evidence, Reason reason, const Subject& subject, Wording& wording) {
  wording.message =
      subject.with("gets a gradient but is never updated", "get gradients but are never updated");
  wording.cause_label =
      subject.several ? "no optimizer steps these parameters" : "no optimizer steps this parameter";
  wording.symptom_label = "the gradients are computed and not used";
  const change::AddToOptimizer add{evidence.parameters};
  if (reason == Reason::NeverStepped) {
    wording.advise("call " + subject.optimizer + ".step() after backward()",
                   {change::CallStep{subject.optimizer}});
  } else if (reason == Reason::PlainList) {
    wording.cause_label = "a plain container hides this from parameters()";
    wording.note("it is missing from state_dict() too, and to(), train() and eval() pass it over");
    wording.advise("keep layers in an nn.ModuleList or nn.ModuleDict, and parameters in an nn.ParameterList",
                   {change::RegisterLayers{}});
  } else if (reason == Reason::Unregistered) {
    wording.cause_label = "no module registers this Parameter";
    wording.note(
        "to(), cuda(), a view or arithmetic on a Parameter gives a plain tensor, which parameters() and "
        "state_dict() lack");
    wording.advise(
        "apply nn.Parameter last, as in `nn.Parameter(x.to(device))`, and assign that to the module",
        {change::AddToOptimizer{}});
  } else if (reason == Reason::MadeInForward) {
    wording.cause_label = "this layer is made while the model runs";
    wording.advise(
        "make the layer once, in __init__; nn.LazyLinear and its kin take their size from the first input");
  } else if (reason == Reason::OlderCopy) {
    wording.cause_label = "this holds parameters that the model does not use";
    wording.note(
        "an optimizer keeps the parameters that it was given, also when a layer or the model is replaced");
    wording.advise("build the optimizer from the model that trains, after its last change", {add});
  } else {
    wording.note("an optimizer lacks what was made after it, and the modules that it was not given");
    wording.advise("give " + subject.names + " to an optimizer whose step() is called", {add});
  }
}

void explain_cut(const Fault<Evidence>& fault, const Subject& subject, Wording& wording) {
  const std::optional<Cut> cut = fault.evidence.cut;
  wording.message =
      subject.with("goes into the loss, but gets no gradient", "go into the loss, but get no gradient");
  wording.cause_label = "the graph is cut here";
  wording.symptom_label = "backward() does not reach past the cut";
  if (cut == Cut::Checkpoint) {
    wording.cause_label = "no graph is recorded here";
    wording.note("a reentrant checkpoint records one only if an input needs a gradient");
    wording.advise("call checkpoint() with use_reentrant=False", {change::NonReentrant{}});
  } else if (cut == Cut::Sample) {
    advise_on_sampling(wording);
  } else if (cut == Cut::Gradient) {
    advise_on_gradient(wording);
  } else if (cut == Cut::NoGrad) {
    wording.cause_label = "this runs with gradients turned off";
    wording.advise("run that part outside no_grad", {change::EnableGradients{}});
  } else if (cut == Cut::Op && !op_at(fault.cause).has(kDetaches | kInspects | kImports)) {
    wording.note(actor(fault.cause) + " has no gradient");
    wording.advise("compute the loss from the values before " + quoted_op(fault.cause) +
                   ", or use a smooth form of it");
  } else {
    wording.advise(
        "go on with the tensor itself; detach(), .data, .item(), NumPy and torch.tensor() all drop its graph",
        {change::KeepGraph{}});
  }
}

void explain_cleared(const Fault<Evidence>& fault, const Subject& subject, Wording& wording) {
  wording.message =
      "the gradients are cleared before " + subject.optimizer + ".step(), so nothing is learned";
  const bool is_found = fault.cause.pass != name_of(Pass::Update);
  wording.cause_label = is_found ? "the gradients are gone after this" : "this finds no gradients";
  if (!is_found) wording.note("no zero_grad() was seen, so `.grad` has probably been set to None");
  wording.symptom_label = "they are computed here";
  wording.advise("clear the gradients before backward(), or after the step");
  if (is_found)
    wording.remedies.back().changes = {change::MoveBeforeSymptom{"clear the gradients before backward()"}};
}

void explain_rounding(const Fault<Evidence>& fault, const Subject& subject, Wording& wording) {
  const std::string dtype = first_of({fault.evidence.dtype, "16 bits"});
  wording.message =
      subject.with("does not change", "do not change") + ": each update is lost to rounding in " + dtype;
  wording.cause_label = "the weights get that type here";
  wording.symptom_label = "the step" + phrase(", at a rate of {},", fault.evidence.rate) +
                          " is under half the gap to the next number";
  wording.advise("keep the weights in float32, and get the speed from torch.autocast",
                 {change::RemoveCast{}});
}

void explain_frozen(const Subject& subject, Wording& wording) {
  wording.message = subject.with("is", "are") + " frozen, so " + subject.optimizer +
                    ".step() changes nothing in " + (subject.several ? "them" : "it");
  wording.cause_label = "this is given parameters that need no gradient";
  wording.symptom_label = "this passes over them";
  wording.advise("call requires_grad_(True) on the part that should learn", {change::Unfreeze{}});
  wording.advise("or, if they are to stay as they are, leave them out of the optimizer");
}

void explain_step_first(const Subject& subject, Wording& wording) {
  wording.message = subject.optimizer + ".step() comes before backward(), so nothing is learned";
  wording.cause_label = "this comes too late";
  wording.symptom_label = "this finds no gradients";
  const std::string advice = "call backward() before the step";
  wording.advise(advice, {change::MoveBeforeSymptom{advice}});
}

void explain_no_backward(const Subject& subject, Wording& wording) {
  wording.message = "backward() is never called, so " + subject.optimizer + ".step() changes nothing";
  wording.symptom_label = "this finds no gradients";
  wording.advise("call loss.backward() before the step");
}

void explain_one_class(const Fault<Evidence>& fault, Wording& wording) {
  wording.message = actor(fault.cause) + " is over a single score, so every gradient is 0";
  wording.cause_label = "a softmax of one score is always 1";
  wording.symptom_label = "nothing learns from this";
  wording.advise("for two classes, give one output to BCEWithLogitsLoss, or two to CrossEntropyLoss");
  wording.advise("if there are more scores, put them on the axis that the softmax takes");
}

void explain_zero_rate(const Evidence& evidence, const Subject& subject, Wording& wording) {
  wording.message = subject.with("is", "are") + " stepped with a learning rate that stays at 0";
  wording.cause_label = "the rate comes from here";
  wording.symptom_label = "this changes nothing";
  if (evidence.rate == 0.0)
    wording.note("a scheduler multiplies the optimizer's own rate, so it cannot raise one that starts at 0");
  wording.advise("give " + subject.optimizer +
                 " a rate above 0, and check that its schedule does not fall to 0 early");
}

Wording explain(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  const Subject subject{first_of({listing(evidence.parameters), "a parameter"}),
                        first_of({evidence.optimizer, "optimizer"}), evidence.parameters.size() > 1};
  Wording wording{.identity = evidence.parameters.empty() ? "" : evidence.parameters.front()};
  const Reason reason =
      evidence.reason.value_or(evidence.in_optimizer ? Reason::NeverStepped : Reason::NoOptimizer);
  switch (reason) {
    case Reason::Cleared: explain_cleared(fault, subject, wording); return wording;
    case Reason::StepFirst: explain_step_first(subject, wording); return wording;
    case Reason::NoBackward: explain_no_backward(subject, wording); return wording;
    case Reason::OneClass: explain_one_class(fault, wording); return wording;
    case Reason::Rounding: explain_rounding(fault, subject, wording); return wording;
    case Reason::Frozen: explain_frozen(subject, wording); return wording;
    case Reason::Cut: explain_cut(fault, subject, wording); break;
    case Reason::ZeroRate: explain_zero_rate(evidence, subject, wording); break;
    default: explain_left_out(evidence, reason, subject, wording);
  }
  wording.advise("or, to freeze on purpose, call requires_grad_(False), which also saves the work");
  return wording;
}

constexpr std::array kDetectors{&kLeftOut,  &kCutOff, &kCleared,    &kRoundedAway,
                                &kZeroRate, &kFrozen, &kNoBackward, &kOneClass};

}  // namespace

extern const Rule rule = make_rule<Evidence, explain>("untrained-parameter", kDetectors);

}  // namespace culprit::probes::untrained_parameter
