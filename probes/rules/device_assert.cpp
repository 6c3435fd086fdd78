#include "probes/rules/out_of_range.h"
#include "probes/rules/rules.h"

namespace culprit::probes::rules {
namespace {

/// "0..9"
std::string valid_range(Fact evidence) {
  const auto size = evidence["size"].number();
  if (size && *size >= 1) return "0.." + number_text(*size - 1);
  return phrase("{}..{}", evidence["low"], evidence["high"]);
}

std::string noun(Fact evidence) {
  if (evidence["checks"].is("class")) return "label";
  return evidence["checks"].is("probability") ? "value" : "index";
}

std::string enlarge_advice(const Facts& facts, Wording& wording) {
  wording.shows_layer = true;
  return first_of({resize_advice(facts.evidence["layer"]),
                   facts.evidence["checks"].is("class")
                       ? "give the last layer one output for each class"
                       : "enlarge " + first_of({facts.symptom.module, "the table"})});
}

void advise_on_data(const Facts& facts, Wording& wording) {
  const Fact evidence = facts.evidence;
  const std::string correct =
      evidence["offenders"].number() > 1.0
          ? phrase("correct the {} samples in the data", evidence["offenders"])
          : "correct " + first_of({sample_of(evidence), "the sample"}) + " in the data";
  if (counts_from_one(evidence)) {
    wording.advise("the values count from 1 and PyTorch counts from 0: subtract 1 from all of them");
  } else if (marks_void(evidence)) {
    wording.advise(phrase("if {0} means \"no label\", pass ignore_index={0} to the loss", evidence["value"]));
    wording.advise("otherwise " + correct);
  } else if (layer_looks_small(evidence)) {
    wording.advise(
        phrase("if {} is a real {}, {}", evidence["value"], noun(evidence), enlarge_advice(facts, wording)));
    wording.advise("otherwise " + correct);
  } else {
    wording.advise(correct + ", or leave it out; clamping would only train on a wrong " + noun(evidence));
  }
}

void advise_on_op(const Facts& facts, Wording& wording) {
  const Fact evidence = facts.evidence;
  const std::string range = first_of({valid_range(evidence), "range"});
  if (evidence["value"].number() < 0.0 && op_is(facts.cause, {"sub", "add"})) {
    wording.advise(evidence["smallest"].number() == 0.0
                       ? "the values already count from 0, so do not shift them"
                       : "if the values already count from 0, do not shift them");
    return;
  }
  if (evidence["value"].number() > 0.0 && evidence["layer"].known())
    wording.advise(enlarge_advice(facts, wording));
  wording.advise(fmt::format("{}keep the result of {} within {}", wording.advice.empty() ? "" : "or ",
                             op_of(facts.cause, "this line"), range));
}

void advise_on_probability(const Facts& facts, Wording& wording) {
  if (op_mentions(facts.symptom, {"multinomial", "bernoulli"})) {
    wording.advise("sample from probabilities: apply softmax or sigmoid to the scores first, in float32");
  } else if (facts.evidence["origin"].is("data")) {
    wording.advise("scale the column to 0..1, for instance by dividing a mask of 0 and 255 by 255");
  } else {
    wording.advise("if these are raw scores, use BCEWithLogitsLoss or F.binary_cross_entropy_with_logits");
  }
}

std::string extent_note(Fact evidence) {
  const std::string span = phrase("{}..{}", evidence["smallest"], evidence["largest"]);
  const std::string count = phrase("{} of {} samples {} out of range{}", evidence["offenders"],
                                   evidence["samples"], evidence["offenders"].number() == 1.0 ? "is" : "are",
                                   evidence["in_data"].known() ? " after that op" : " as stored");
  return count.empty() ? phrase("the data spans {}", span) : count + phrase("; the data spans {}", span);
}

Wording trap(const Facts& facts) {
  const Fact evidence = facts.evidence;
  const std::string kernel = first_of({phrase("kernel {}", facts.symptom.kernel), "a CUDA kernel"});
  Wording wording{
      .message = first_of({phrase("{} failed the assertion `{}`", kernel, evidence["assertion"]),
                           kernel + " failed on the device" + phrase(": {}", evidence["error"])}),
      .cause_label = "launched here",
      .symptom_label = "failed on the device",
      .identity = facts.symptom.kernel,
  };
  wording.note(phrase("the assertion is at {}", evidence["assertion_at"]));
  if (evidence["exact"].is_false()) {
    wording.cause_label = "noticed here, some time after the launch";
    wording.note("the failing launch was not waited for; the evidence lists the last few as `suspects`");
  }
  wording.note(phrase("threads that failed: {}", evidence["threads"]));
  wording.note(phrase("the first was thread {} of block {}", evidence["thread"], evidence["block"]));
  wording.note(phrase("the assertion is at {}", evidence["assertion_at"]));
  if (evidence["exact"].is_false()) {
    wording.cause_label = wording.symptom_label = "noticed here, but an earlier launch may be at fault";
    for (const Fact suspect : evidence["suspects"].items()) {
      wording.note(phrase("suspect: {}", suspect["kernel"]) +
                   phrase(", launched on line {}", suspect["line"]));
    }
    wording.advise("run again with --sync all, which waits after every launch and so names the one at fault");
    return wording;
  }
  wording.note("CUDA reports this at a later call, which is not at fault");
  wording.advise("check the indices and sizes that this launch is given");
  return wording;
}

}  // namespace

Wording device_assert(const Facts& facts) {
  const auto& [cause, symptom, evidence] = facts;
  if (evidence["checks"].is("trap")) return trap(facts);

  const bool from_data = evidence["origin"].is("data");
  const std::string value = first_of({phrase("{} {}", noun(evidence), evidence["value"]),
                                      (noun(evidence) == "index" ? "an " : "a ") + noun(evidence)});
  const std::string range = valid_range(evidence);
  const std::string outside = fmt::format(
      "outside the range {}that {} accepts", phrase("{} ", range),
      evidence["checks"].is("index") ? actor(symptom, "the kernel") : op_of(symptom, "the kernel"));
  const std::string sample = sample_of(evidence);
  const std::string position = phrase(" {}", position_of(evidence));

  Wording wording{.symptom_label =
                      first_of({phrase("{} accepts only {}", op_of(symptom, "this"), range), "asserts here"}),
                  .identity = symptom.op};
  if (from_data) {
    wording.message = fmt::format("{} in {} is {}", value, first_of({sample, "the data"}), outside);
    wording.cause_label =
        first_of({phrase("sample {}", evidence["sample"]), "the data"}) + " holds " + value + position;
  } else if (evidence["origin"].is("op")) {
    wording.message = fmt::format("{} produced {}, {}", actor(cause), value, outside);
    wording.cause_label = value + " is made here";
    if (!sample.empty())
      wording.note("first seen in " + sample + position +
                   phrase(", where the data holds {}", evidence["in_data"]));
  } else {
    wording.message = fmt::format("{}{} is {}", value, phrase(" in {}", sample), outside);
    wording.cause_label = value + " is first seen here" + position;
  }
  wording.note(extent_note(evidence));
  wording.note(
      "on a GPU this is \"device-side assert triggered\", often raised at a later line that is not at fault");

  if (evidence["checks"].is("probability")) {
    advise_on_probability(facts, wording);
  } else if (evidence["origin"].is("op")) {
    advise_on_op(facts, wording);
  } else {
    advise_on_data(facts, wording);
  }
  return wording;
}

}  // namespace culprit::probes::rules
