#include "probes/rules/rules.h"

namespace culprit::probes::rules {
namespace {

std::string writer_of(const Facts& facts) {
  const Fact writer = facts.evidence["writer"];
  if (writer.is("ddp-broadcast")) return "DDP's buffer broadcast";
  if (writer.is("optimizer")) return "the optimizer's step";
  if (writer.is("fused-optimizer")) return "a fused optimizer's step";
  if (writer.is("data")) return "a write through .data";
  if (writer.is("unknown")) return "a write that culprit did not see";
  if (op_is(facts.cause, {"setitem"})) return "an indexed write" + phrase(" in {}", facts.cause.module);
  return "in-place " + actor(facts.cause, "code");
}

std::string write_label(Fact evidence) {
  const Fact writer = evidence["writer"];
  std::string label = "overwritten here";
  if (writer.is("unknown")) label = "overwritten at some time after this";
  if (writer.is("ddp-broadcast")) label = "this call rewrites every buffer";
  if (writer.is("optimizer") || writer.is("fused-optimizer")) label = "the parameters are updated here";
  if (evidence["saved_version"].number() == evidence["current_version"].number()) return label;
  return label + phrase(" (version {} -> {})", evidence["saved_version"], evidence["current_version"]);
}

std::string advice_for(const Facts& facts) {
  const Fact writer = facts.evidence["writer"];
  if (facts.evidence["carried"].is_true()) {
    return "detach what is carried from step to step, as in `state = state.detach()`, and drop "
           "retain_graph=True";
  }
  if (writer.is("ddp-broadcast")) return "pass broadcast_buffers=False, or run both batches through one call";
  if (writer.is("optimizer") || writer.is("fused-optimizer")) {
    return "call every backward() that needs these weights before this step(), or run the forward again "
           "after it";
  }
  if (writer.is("data")) return "move the write after backward(), or write to a clone()";
  if (op_mentions(facts.cause, {"setitem", "copy", "index_put", "fill", "zero", "scatter"})) {
    return "move the write after backward(), or give " + op_of(facts.symptom, "the earlier op") +
           " a clone(); detach() is not a copy";
  }
  if (op_mentions(facts.cause, {"relu", "elu", "dropout", "hard", "threshold", "silu", "mish"})) {
    return "use the form that makes a new tensor (inplace=False)";
  }
  if (op_mentions(facts.cause, {"embedding"}))
    return "max_norm rewrites the table: give the earlier op a clone() of it";
  for (const auto& [op, sign] : {std::pair{"add", '+'}, {"sub", '-'}, {"mul", '*'}, {"div", '/'}}) {
    if (op_is(facts.cause, {op}))
      return fmt::format("make a new tensor: `x = x {0} y` in place of `x {0}= y`", sign);
  }
  return "make a new tensor" + phrase(" with `{}`", base_op(facts.cause)) + ", in place of this write";
}

}  // namespace

Wording inplace_conflict(const Facts& facts) {
  const auto& [cause, symptom, evidence] = facts;
  const Fact writer = evidence["writer"];
  const std::string tensor =
      first_of({tensor_name(evidence["tensor"]), phrase("the tensor that {} saved,", op_of(symptom, "")),
                "a saved tensor"});
  Wording wording{
      .message = fmt::format("{} overwrote {} before backward read it", writer_of(facts), tensor),
      .cause_label = write_label(evidence),
      .symptom_label = "saved here" + phrase(" by {}", actor(symptom, "")) + " for its gradient",
  };
  if (writer.is("data")) wording.severity = Severity::Warning;
  if (evidence["latent"].is_true()) {
    wording.severity = Severity::Note;
    wording.message = fmt::format("before PyTorch 2.12, {} overwrites {} before backward reads it",
                                  writer_of(facts), tensor);
  }

  if (evidence["carried"].is_true()) {
    wording.chain_label = "this carries the earlier step's graph along";
    wording.note(
        "the tensor was saved in an earlier step, and something carried that step's graph into this one");
  }
  if (writer.is("data") || writer.is("fused-optimizer") || evidence["silent"].is_true()) {
    wording.note(
        "PyTorch does not notice this write: it raises nothing, and computes the gradient from the new "
        "values");
  } else {
    wording.note("PyTorch raises \"modified by an inplace operation\" only later, in backward()");
  }
  wording.advise(advice_for(facts));
  return wording;
}

}  // namespace culprit::probes::rules
