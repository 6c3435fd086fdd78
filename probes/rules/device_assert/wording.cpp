// No remedy here clamps a label, which would only hide it.
#include "probes/rules/device_assert/evidence.h"

namespace culprit::probes::device_assert {
namespace {

using change::At;

bool is_negative(const Evidence& evidence) { return evidence.value.value_or(0) < 0; }

/// Whether the value lies so far past the range that the classes between would be missing.
bool is_far_out(const Evidence& evidence) { return evidence.size && evidence.value >= 2 * *evidence.size; }

/// A label that means "no label": one of the usual ones, or any one far value that many samples share.
bool marks_void(const Evidence& evidence) {
  if (evidence.checks != Checks::Class || evidence.distinct > 1) return false;
  if (evidence.value == 255 || evidence.value == -1 || evidence.value == -100) return true;
  return evidence.distinct == 1 && evidence.offenders > 1 && (is_far_out(evidence) || is_negative(evidence));
}

bool counts_from_one(const Evidence& evidence) {
  return evidence.smallest == 1 && evidence.size && evidence.largest == evidence.size;
}

/// The data has just one value for each class or row, as a mask of 0 and 255 has for two.
bool needs_renumbering(const Evidence& evidence) {
  if (evidence.origin != Origin::Data || !(evidence.size > 1) || evidence.values != evidence.size)
    return false;
  // A stray label beside a class that the data lacks comes to the same count.
  const bool is_common =
      4 * *evidence.size * static_cast<double>(evidence.offenders.value_or(0)) >= evidence.samples;
  return is_common && evidence.offenders > 1 &&
         (evidence.smallest < 0 || evidence.largest >= 2 * *evidence.size);
}

/// The labels that are too large are as common as classes, and too few to fill the range up to them.
bool numbers_with_gaps(const Evidence& evidence) {
  if (evidence.checks != Checks::Class || !evidence.size || !evidence.largest || !evidence.samples ||
      evidence.distinct < 2 || evidence.distinct > *evidence.size || evidence.smallest < 0)
    return false;
  if (evidence.distinct == std::int64_t{SampleEvidence::kMostDistinct}) return false;  // There may be more.
  const auto distinct = static_cast<double>(*evidence.distinct);
  const bool are_common =
      evidence.offenders >= distinct * static_cast<double>(*evidence.samples) / (2 * *evidence.size);
  return are_common &&
         (evidence.smallest >= evidence.size || 2 * distinct <= *evidence.largest - *evidence.size + 1);
}

bool layer_looks_small(const Evidence& evidence) {
  return evidence.size && evidence.value >= evidence.size &&
         (!is_far_out(evidence) || evidence.offenders > 1);
}

/// "0..9"
std::string valid_range(const Evidence& evidence) {
  if (evidence.size >= 1) return "0.." + text_of(*evidence.size - 1);
  return phrase("{}..{}", evidence.low, evidence.high);
}

std::string noun(const Evidence& evidence) {
  if (evidence.checks == Checks::Class) return "label";
  return evidence.checks == Checks::Probability ? "value" : "index";
}

void advise_enlarging(const Fault<Evidence>& fault, const std::string& condition, Wording& wording) {
  const Evidence& evidence = fault.evidence;
  // One sample of a class that only evaluation meets is a slip, and not worth the trained weights.
  const bool is_slip = evidence.origin != Origin::Op && evidence.checks == Checks::Class &&
                       evidence.offenders == 1 && evidence.in_evaluation == true;
  if (advise_resize(wording, evidence.layer, condition, /*is_shared=*/true, /*may_edit=*/!is_slip)) return;
  if (op_at(fault.symptom).has(kLooksUp) && evidence.checks == Checks::Class && evidence.largest) {
    const std::string classes = text_of(*evidence.largest + 1);
    const std::string advice = fmt::format("if there are {0} classes, pass num_classes={0}", classes);
    return wording.advise(advice, {change::SetArgument{advice, At::Symptom, "num_classes", classes, 1}});
  }
  if (evidence.checks == Checks::Index && fault.symptom.module.empty() &&
      !op_at(fault.symptom).has(kLooksUp)) {
    return wording.advise(condition + "lengthen the axis that " + quoted_op(fault.symptom, "the op") +
                          " indexes; for a one-hot target, that is the number of classes");
  }
  wording.advise(condition + (evidence.checks == Checks::Class
                                  ? "give the last layer one output for each class"
                                  : "enlarge " + first_of({fault.symptom.module, "the table"})));
}

void advise_ignoring(const std::string& value, Wording& wording) {
  const std::string advice =
      fmt::format("if {0} means \"no label\", pass ignore_index={0} to the loss", value);
  wording.advise(advice,
                 {change::SetArgumentOfAll{advice + ", which then leaves those targets out",
                                           {"cross_entropy", "nll_loss", "CrossEntropyLoss", "NLLLoss"},
                                           {"ignore_index"},
                                           value}});
}

void advise_renumbering(const Evidence& evidence, Wording& wording) {
  const std::string advice = phrase("the data has just {} different values, so number them {}",
                                    evidence.values, valid_range(evidence));
  wording.advise(advice);
  const double last = *evidence.size - 1;
  const std::string operation = evidence.smallest == 0 && last == 1 ? phrase("// {}", evidence.largest)
                                : evidence.smallest < 0 && evidence.largest == *evidence.smallest + last
                                    ? phrase("+ {}", -*evidence.smallest)
                                    : "";
  if (!operation.empty())
    wording.remedies.back().changes = {change::ConvertColumn{advice, evidence.column, operation}};
  if (marks_void(evidence) && last > 1)
    wording.advise(phrase("or, if {0} means \"no label\" and the data lacks a class, pass ignore_index={0}",
                          evidence.value));
}

void advise_on_data(const Fault<Evidence>& fault, Wording& wording) {
  const Evidence& evidence = fault.evidence;
  const std::string value = text_of(evidence.value);
  const std::string correct =
      evidence.offenders > 1 ? phrase("correct the {} samples in the data", evidence.offenders)
                             : "correct " + first_of({evidence.sample_text(), "the sample"}) + " in the data";
  if (counts_from_one(evidence) && evidence.checks == Checks::Index && op_at(fault.symptom).has(kLooksUp)) {
    advise_enlarging(fault, "if 0 is kept for padding, ", wording);
    wording.advise("if it is not, the values count from 1: subtract 1 from all of them",
                   {change::ConvertColumn{"if 0 is no padding, subtract 1 from all values of {}",
                                          evidence.column, "- 1"}});
  } else if (counts_from_one(evidence)) {
    wording.advise("the values count from 1 and PyTorch counts from 0: subtract 1 from all of them",
                   {change::ConvertColumn{"the values of {} count from 1: subtract 1 from all of them",
                                          evidence.column, "- 1"}});
    advise_enlarging(fault, "or, if 0 is a class that the data lacks, ", wording);
  } else if (needs_renumbering(evidence)) {
    advise_renumbering(evidence, wording);
  } else if (marks_void(evidence) && !op_at(fault.symptom).has(kLooksUp)) {
    advise_ignoring(value, wording);
    wording.advise("otherwise " + correct);
  } else if (marks_void(evidence) ||
             (evidence.checks == Checks::Index && evidence.value == 255 && is_far_out(evidence))) {
    wording.advise("if " + value +
                   " means \"no label\", give those places a valid index, and mask them in the result");
    wording.advise("otherwise " + correct);
  } else if (numbers_with_gaps(evidence)) {
    wording.advise(
        "the labels skip numbers, as those of a subset do: number the classes from 0 with no gaps");
    wording.advise("if some of them mean \"no label\", give those one value, and pass it as ignore_index");
  } else if (layer_looks_small(evidence)) {
    advise_enlarging(fault, fmt::format("if {} is a real {}, ", value, noun(evidence)), wording);
    wording.advise("otherwise " + correct);
  } else {
    if (evidence.checks == Checks::Index && is_negative(evidence))
      wording.advise("", {change::GatherUnderMask{}});
    if (evidence.checks == Checks::Class && !evidence.offenders && evidence.offenders_in_batch > 1) {
      wording.advise(
          phrase("{} labels of this batch are out of range: if they are real classes, give the last layer an "
                 "output for each; if they mean \"no label\", pass ignore_index",
                 evidence.offenders_in_batch));
    }
    wording.advise(correct + ", or leave it out; clamping would only train on a wrong " + noun(evidence));
  }
}

/// "0..31 and 1": what the op at the cause was given.
std::string operands_text(const Evidence& evidence) {
  std::vector<std::string> operands;
  for (const auto& [low, high] : evidence.made_from)
    operands.push_back(low == high ? text_of(low) : phrase("{}..{}", low, high));
  if (operands.empty() && evidence.in_data) operands.push_back(text_of(evidence.in_data));
  if (!operands.empty() && evidence.scalar) operands.push_back(text_of(evidence.scalar));
  return listing(operands);
}

/// For a value that was written as it is: padding, or a mark for "no label".
void advise_on_constant(const Fault<Evidence>& fault, Wording& wording) {
  const Evidence& evidence = fault.evidence;
  const std::string value = first_of({text_of(evidence.value), "the value"});
  if (evidence.checks == Checks::Class) {
    advise_ignoring(value, wording);
  } else if (!is_negative(evidence)) {
    advise_enlarging(fault, fmt::format("if {} is the padding's own token, ", value), wording);
    wording.advise("otherwise pad with an index within " + first_of({valid_range(evidence), "range"}));
  } else if (op_at(fault.symptom).has(kLooksUp)) {
    wording.advise(value +
                       " belongs only in the labels: if they are the same tensor as the inputs, make them a "
                       "clone() first, and pad the inputs with a real token",
                   {change::CloneAlias{}});
  } else {
    wording.advise(
        fmt::format("{} cannot skip {}: give those places a valid index, and mask them in the result",
                    quoted_op(fault.symptom, "this op"), value),
        {change::GatherUnderMask{}});
  }
}

void advise_on_arithmetic(const Fault<Evidence>& fault, Wording& wording) {
  const Evidence& evidence = fault.evidence;
  const std::string op = quoted_op(fault.cause, "this line"), operands = operands_text(evidence);
  wording.note(phrase("{} made it from {}", op, operands));
  std::vector<change::Any> drop_shift;
  if (op_at(fault.cause).has(kAdds)) {
    drop_shift.emplace_back(
        change::RemoveOp{"if the values already count from 0, drop the shift in {}", At::Cause});
  }
  if (is_negative(evidence) && !drop_shift.empty()) {
    return wording.advise(evidence.smallest == 0 ? "the values already count from 0, so do not shift them"
                                                 : "if the values already count from 0, do not shift them",
                          drop_shift);
  }
  if (evidence.layer) advise_enlarging(fault, "", wording);
  const std::string lead = wording.remedies.empty() ? "" : "or, ";
  if (!drop_shift.empty()) {
    wording.advise(lead +
                       "if the values already count from 0, do not shift them; an offset that is meant needs "
                       "as many more rows or classes",
                   drop_shift);
  } else if (op_at(fault.cause).has(kAccumulates)) {
    wording.advise(lead + "find out why this input has more of what " + op + " counts");
  } else if (evidence.size && evidence.value == evidence.size) {
    wording.advise(lead + phrase("as {} is just one too many, ", evidence.value) + "make the upper end of " +
                   op + " exclusive: indices stop one short of the size");
  } else {
    if (operands.empty()) wording.note("the trail ends at " + op + ": what it was given was not measured");
    wording.advise(lead + "take the size that " + op + " works with from the tensor that " +
                   quoted_op(fault.symptom, "the kernel") + " indexes, so that the two agree");
  }
}

void advise_on_op(const Fault<Evidence>& fault, Wording& wording) {
  const Evidence& evidence = fault.evidence;
  const Op& op = op_at(fault.cause);
  if (evidence.kept == true) {
    wording.note("the model has kept these indices from an earlier step, whose input had another size");
    wording.advise("switch off the cache that holds them, or clear it whenever the input changes");
  } else if (evidence.counts_places == true) {
    wording.note("the index is a position, so " + first_of({evidence.sample_text(), "the sequence"}) +
                 " is longer than the table" + phrase(" of {}", evidence.size) + " allows");
    wording.advise("truncate or split the sequences that are too long");
    advise_enlarging(fault, "or ", wording);
  } else if (evidence.by_collator == true) {
    wording.note("no sample of the batch holds it");
    advise_on_constant(fault, wording);
  } else if (op.has(kBlends)) {
    wording.note("it mixes neighbouring labels, and so makes values that lie between them");
    wording.advise("resize labels with mode=\"nearest\" (InterpolationMode.NEAREST in torchvision)",
                   {change::ResizeByNearest{}});
  } else if (op.has(kCasts)) {
    wording.note(
        "the cast changed the value" + phrase(", from {}", operands_text(evidence)) +
        ": bfloat16 holds whole numbers exactly only up to 256, float16 up to 2048 and int8 up to 127");
    wording.advise("keep indices and labels in int64: cast only the tensors that are floating-point",
                   {change::CastOnlyFloats{}});
  } else if (op.has(kCopies | kFills)) {
    advise_on_constant(fault, wording);
  } else {
    advise_on_arithmetic(fault, wording);
  }
}

void advise_on_probability(const Fault<Evidence>& fault, Wording& wording) {
  const Evidence& evidence = fault.evidence;
  if (op_at(fault.symptom).has(kDraws)) {
    wording.advise("sample from probabilities: apply softmax or sigmoid to the scores first, in float32",
                   {change::WrapOperand{"if {} holds raw scores, turn them into probabilities", At::Symptom,
                                        0, evidence.high == 1 ? "{}.sigmoid()" : "{}.softmax(-1)"}});
  } else if (evidence.origin == Origin::Data) {
    wording.advise("scale the column to 0..1, for instance by dividing a mask of 0 and 255 by 255");
    if (evidence.value != 255) return;
    wording.remedies.back().changes.emplace_back(
        change::ConvertColumn{"scale {} from 0..255 to 0..1", evidence.column, "/ 255"});
  } else if (evidence.is_target == true) {
    wording.advise(
        "keep the targets within 0..1, as they are before a normalisation, or use a loss for real values, "
        "such as mse_loss");
  } else {
    wording.advise("if these are raw scores, use BCEWithLogitsLoss or F.binary_cross_entropy_with_logits",
                   {change::ReplaceOp{"if these are raw scores, use the loss that applies the sigmoid itself",
                                      At::Symptom, "binary_cross_entropy_with_logits", "BCEWithLogitsLoss"}});
  }
}

std::string extent_note(const Evidence& evidence) {
  const std::string span = phrase("{}..{}", evidence.smallest, evidence.largest);
  const std::string count =
      phrase("{} of {} samples {} out of range{}", evidence.offenders, evidence.samples,
             evidence.offenders == 1 ? "is" : "are", evidence.in_data ? " after that op" : " as stored");
  return count.empty() ? phrase("the data spans {}", span) : count + phrase("; the data spans {}", span);
}

std::string coordinates(const std::optional<Json>& place) {
  if (place && place->is_array()) return text_of(read_evidence<Shape>(*place));
  return place ? text_of(number_in(*place)) : "";
}

Wording explain_trap(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  const std::string kernel = first_of({phrase("kernel {}", fault.symptom.kernel), "a CUDA kernel"});
  Wording wording{.message = first_of({phrase("{} failed the assertion `{}`", kernel, evidence.assertion),
                                       kernel + " failed on the device" + phrase(": {}", evidence.error)}),
                  .cause_label = "launched here",
                  .symptom_label = "failed on the device",
                  .identity = fault.symptom.kernel};
  wording.note(phrase("the assertion is at {}", evidence.assertion_at));
  wording.note(phrase("threads that failed: {}", evidence.threads));
  wording.note(phrase("the first was thread {} of block {}", coordinates(evidence.thread),
                      coordinates(evidence.block)));
  if (fault.cause.op == "torch.compile") {
    wording.cause_label = wording.symptom_label =
        evidence.exact == true
            ? "torch.compile made the kernel for this call"
            : "the last compiled call before it was noticed; an earlier one may be at fault";
    wording.advise("run again with TORCHDYNAMO_DISABLE=1, which gives the op, the value and its sample");
    return wording;
  }
  if (evidence.exact == false) {
    wording.cause_label = wording.symptom_label = "noticed here, but an earlier launch may be at fault";
    for (const Site& suspect : evidence.suspects) {
      wording.note(phrase("suspect: {}", suspect.kernel) +
                   (suspect.line > 0 ? fmt::format(", launched on line {}", suspect.line) : ""));
    }
    wording.advise("run again with --sync all, which waits after every launch and so names the one at fault");
    return wording;
  }
  wording.note("CUDA reports this at a later call, which is not at fault");
  wording.advise("check the indices and sizes that this launch is given");
  return wording;
}

}  // namespace

bool is_layer_at_fault(const Evidence& evidence, bool is_common) {
  if (marks_void(evidence) || counts_from_one(evidence) || numbers_with_gaps(evidence) ||
      needs_renumbering(evidence))
    return false;
  if (!evidence.offenders) return layer_looks_small(evidence) || is_common;
  return layer_looks_small(evidence) && (evidence.offenders > 1 || evidence.samples == 1);
}

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  if (evidence.checks == Checks::Trap) return explain_trap(fault);

  const std::string value = first_of({phrase("{} {}", noun(evidence), evidence.value),
                                      (noun(evidence) == "index" ? "an " : "a ") + noun(evidence)});
  const std::string range = valid_range(evidence);
  const std::string outside = fmt::format(
      "outside the range {}that {} accepts", phrase("{} ", range),
      evidence.checks == Checks::Index ? actor(symptom, "the kernel") : quoted_op(symptom, "the kernel"));
  const std::string sample = evidence.sample_text(), position = phrase(" {}", evidence.position_text());

  Wording wording{.symptom_label = first_of(
                      {phrase("{} accepts only {}", quoted_op(symptom, "this"), range), "asserts here"}),
                  .identity = symptom.op};
  if (evidence.origin == Origin::Data) {
    wording.message = fmt::format("{} in {} is {}", value, first_of({sample, "the data"}), outside);
    wording.cause_label =
        first_of({phrase("sample {}", evidence.sample), "the data"}) + " holds " + value + position;
    if (!sample.empty() && !evidence.samples) {
      wording.note(
          "the trail ends at the sample as it was fetched; what NumPy or PIL did to it before, such as a "
          "resize that blends labels, was not seen");
    }
  } else if (evidence.origin == Origin::Op) {
    wording.message = fmt::format(
        "{} produced {}, {}", evidence.by_collator == true ? "the collator" : actor(cause), value, outside);
    wording.cause_label = value + " is made here";
    if (!sample.empty())
      wording.note("first seen in " + sample + position +
                   phrase(", where the data holds {}", evidence.in_data));
  } else {
    wording.message = fmt::format("{}{} is {}", value, phrase(" in {}", sample), outside);
    wording.cause_label = value + " is first seen here" + position;
    wording.note(
        "the trail breaks here: what made the value was not seen, or is older than culprit remembers");
  }
  wording.note(extent_note(evidence));
  wording.note(
      "on a GPU this is \"device-side assert triggered\", often raised at a later line that is not at fault");

  if (evidence.checks == Checks::Probability) {
    advise_on_probability(fault, wording);
  } else if (evidence.origin == Origin::Op) {
    advise_on_op(fault, wording);
  } else {
    advise_on_data(fault, wording);
  }
  return wording;
}

}  // namespace culprit::probes::device_assert
