#include "probes/rules/non_finite/evidence.h"

namespace culprit::probes::non_finite {
namespace {

/// What the value harmed: "the loss", "the gradient of model.0.weight".
std::string victim(const Fault<Evidence>& fault) {
  const std::string& tensor = fault.evidence.tensor;
  if (!fault.evidence.sink) return first_of({tensor, "the model"});
  switch (*fault.evidence.sink) {
    case Sink::Loss: return tensor == "loss" ? "the loss" : first_of({phrase("`{}`", tensor), "the loss"});
    case Sink::Output: return "the output of " + first_of({fault.symptom.module, tensor, "the model"});
    case Sink::Gradient: return first_of({phrase("the gradient of {}", tensor), "a gradient"});
    case Sink::Assert: return "the assert in " + quoted_op(fault.symptom, "a kernel");
    case Sink::Check: return "a check that raised an error";
    case Sink::Zeros: return quoted_op(fault.symptom, "a division");
    case Sink::Parameter: return first_of({tensor, "a parameter"});
    case Sink::Buffer: break;
  }
  return first_of({tensor, "a buffer"});
}

/// Whether the cause is a finite value in the data, which overflowed later.
bool is_outlier(const Evidence& evidence) {
  return evidence.origin == Origin::Sample && std::isfinite(evidence.born.value_or(NAN));
}

/// The operands' values at the element that went wrong: "0 / 0", "89 and 2". More than two say little.
std::string operand_values(const Fault<Evidence>& fault) {
  const std::vector<NanTrace::Operand>& operands = fault.evidence.operands;
  if (operands.size() == 1) return text_of(operands[0].value);
  if (operands.size() != 2) return {};
  return phrase("{} {} {}", operands[0].value, op_at(fault.cause).has(kDivides | kClassLoss) ? "/" : "and",
                operands[1].value);
}

std::string operands_note(const Evidence& evidence) {
  std::string text;
  for (const NanTrace::Operand& operand : evidence.operands) {
    const std::string range = phrase("{}..{}", operand.min, operand.max);
    if (range.empty() || !operand.shape || operand.shape->empty()) continue;
    text +=
        (text.empty() ? "" : "; ") + phrase("{} ", operand.dtype) + text_of(operand.shape) + " in " + range;
  }
  return phrase("operands: {}", text);
}

// Each of these words one origin. The message says how the value began; the caller adds where it ended.

Wording from_op(const Fault<Evidence>& fault, const std::string& value) {
  const auto& [cause, symptom, evidence] = fault;
  const std::string inputs = phrase(" from {}", operand_values(fault));
  Wording wording;
  if (cause.pass == "backward") {
    wording.message = fmt::format("the backward of {} produced {}", actor(cause), value);
    wording.cause_label = "its gradient is " + value;
    if (std::isnan(evidence.born.value_or(0))) {
      wording.note(
          "masking the result afterwards is no protection: a gradient of 0 times an infinite slope is NaN");
    }
  } else if (cause.pass == "update") {
    wording.message = fmt::format("the optimizer's update produced {} from finite gradients", value);
    wording.cause_label = value + " is born in this update";
  } else {
    wording.message = fmt::format("{} produced {}{}", actor(cause), value, inputs);
    wording.cause_label = value + " is born here" + inputs;
    wording.note(operands_note(evidence));
  }
  if (evidence.sample)
    wording.note("it comes from " + evidence.sample_text() + phrase(", {}", evidence.position_text()));
  advise_on_op(fault, wording);
  return wording;
}

/// A bad sample is mended in its file. An edit of the code would only hide it.
Wording from_sample(const Evidence& evidence, const std::string& value) {
  const std::string sample = first_of({evidence.sample_text(), "a sample"});
  const std::string holds = " holds " + value + phrase(" {}", evidence.position_text());
  Wording wording{.message = sample + holds,
                  .cause_label = first_of({phrase("sample {}", evidence.sample), "a sample"}) + holds};
  if (evidence.offenders > 1)
    wording.note(phrase("{} of {} samples are like it", evidence.offenders, evidence.samples));
  wording.advise(
      "repair or drop " + sample +
          (is_outlier(evidence) ? ", or scale or clip the data so that it cannot overflow"
                                : "; if the value means \"missing\", fill it in before the model sees it"),
      {change::FillMaskedValues{}});
  return wording;
}

Wording from_growth(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  const Growth growth = evidence.growth.value_or(Growth());
  const std::string tensor = first_of({growth.tensor, "the values"});
  const std::string driver =
      first_of({phrase("updates at lr={}", evidence.lr), "repeated " + actor(fault.cause, "writes")});
  const bool is_victim =
      victim(fault) == tensor || evidence.sink == Sink::Assert || evidence.sink == Sink::Check;
  Wording wording{.message = fmt::format("{} made {} grow until {} overflowed", driver, tensor,
                                         is_victim ? "it" : victim(fault)),
                  .cause_label = "this drives the growth, step after step"};

  std::string series = text_of(growth.initial);
  const std::size_t count = growth.magnitudes.size(), stride = count / 6 + 1;
  for (std::size_t i = (count + stride - 1) % stride; i < count; i += stride) {
    series += (series.empty() ? "" : " -> ") + text_of(growth.magnitudes[i]);
  }
  wording.note(phrase("the largest magnitude in {}: {}", tensor, series));

  std::vector<change::Any> slower{change::DivideLearningRate{10, evidence.lr},
                                  change::DivideLearningRate{100, evidence.lr}};
  if (!evidence.lr) {
    wording.advise("", slower);  // The write may be an update by hand.
    wording.advise("check that this write is meant to run in every step, and bound its result");
    return wording;
  }
  // A rate so wild that even a hundredth of it is large.
  if (evidence.lr > 2) {
    slower.emplace_back(
        change::DivideLearningRate{std::pow(10, std::ceil(std::log10(*evidence.lr)) + 2), evidence.lr});
  }
  slower.emplace_back(change::ClipGradients{});
  wording.advise(
      "lower the learning rate, or clip the gradients with clip_grad_norm_, or normalise the inputs", slower);
  return wording;
}

Wording from_origin(const Fault<Evidence>& fault, const std::string& value) {
  const Evidence& evidence = fault.evidence;
  const auto plain = [](std::string message, std::string label, std::string advice) {
    return Wording{
        .message = std::move(message), .cause_label = std::move(label), .remedies = {{std::move(advice)}}};
  };
  const bool in_state = evidence.sink == Sink::Parameter || evidence.sink == Sink::Buffer;
  switch (evidence.origin) {
    case Origin::Op: return from_op(fault, value);
    case Origin::Sample: return from_sample(evidence, value);
    case Origin::Growth: return from_growth(fault);
    case Origin::Checkpoint:
      return plain("the loaded weights hold " + value + (in_state ? phrase(" in {}", evidence.tensor) : ""),
                   value + " is loaded here",
                   "load an earlier checkpoint, and look for the cause in the run that saved this one");
    case Origin::Compiled:
      return plain("a compiled region produced " + value, "the origin is inside this compiled region",
                   "rerun with TORCHDYNAMO_DISABLE=1 to find the op");
    case Origin::Input:
      return plain(value + " came from outside PyTorch", "first read here",
                   "check the code that made this tensor's data, such as NumPy or a file reader");
    case Origin::Uninitialized:
      return plain("memory that was never initialised held " + value,
                   "allocated here, and read before anything was written to it",
                   "fill the tensor, as with nn.init or torch.zeros; torch.empty and torch.Tensor do not");
    case Origin::Rank:
      return plain(value + " arrived from another rank", "received here",
                   "watch every node, with one shared --dir, to find the rank where it began");
    case Origin::Literal: {
      Wording wording = plain(
          "the program wrote " + value + " into a tensor", value + " is written here",
          "if it marks a missing value, fill those in with nan_to_num, or leave them out, before any "
          "arithmetic: loss(output[known], target[known]). A mask or a nanmean afterwards spares the loss, "
          "and not its gradient");
      wording.remedies.back().changes = {change::FillMaskedValues{}};
      return wording;
    }
    case Origin::Unknown: break;
  }
  if (op_at(fault.cause).has(kAllocates)) {
    return plain(value + " was in a tensor that no op was seen to fill", "allocated here",
                 "if a custom kernel fills it, look there; if nothing does, make it with torch.zeros");
  }
  Wording wording = plain(value + " of unknown origin appeared", "first seen here", "");
  wording.note(
      "the trail breaks here: it was made at this point or earlier, by work that could not be run again");
  return wording;
}

void note_skips(const Evidence& evidence, Wording& wording) {
  const std::string skipper = evidence.loss_scale ? "the GradScaler" : "the loop";
  if (evidence.stalled == true) {
    wording.note(phrase("training gets nowhere: {} skipped {} steps for this, and {} trained", skipper,
                        evidence.skipped_steps, evidence.trained_steps));
  } else {
    if (evidence.skipped_steps > 1) wording.note(phrase("{} steps went this way", evidence.skipped_steps));
    wording.note(skipper + " skipped this step, so it spoiled nothing, but the batch is lost to training");
  }
  wording.note(
      phrase("the loss scale had fallen to {}, and the gradients still overflowed", evidence.loss_scale));
}

}  // namespace

Wording explain(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  const std::string born = first_of({text_of(evidence.born), text_of(evidence.value), "a non-finite value"});
  const std::string last = first_of({text_of(evidence.value), born});
  const std::vector<std::string> poisoned = evidence.poisoned.value_or(std::vector<std::string>());

  Wording wording = from_origin(fault, born);
  const bool is_loaded = evidence.origin == Origin::Checkpoint;
  if (evidence.origin != Origin::Growth && !is_loaded) {
    wording.message += fmt::format(", which {}reached {}{}", is_outlier(evidence) ? "overflowed and " : "",
                                   victim(fault), last == born ? "" : " as " + last);
  }
  // Where the two are one place, the cause's label says it all.
  if (!same_stretch(fault.cause, fault.symptom))
    wording.symptom_label = fmt::format("{} reaches {}", last, victim(fault));
  wording.note(phrase("spoiled: {}", listing(poisoned)));
  const auto is_statistic = [](const std::string& name) {
    return name.find("running_") != std::string::npos;
  };
  if (!is_loaded && std::ranges::any_of(poisoned, is_statistic)) {
    wording.note(
        "batch norm takes in its statistics in the forward pass, so skipping the step does not protect them, "
        "and eval mode stays spoiled for good");
  }
  if (!evidence.lost_attributes.empty()) {
    wording.note("DataParallel runs each call on fresh copies of " + fault.cause.module +
                 ", so what its forward assigns is forgotten: " + listing(evidence.lost_attributes));
    wording.remedies.insert(
        wording.remedies.begin(),
        Remedy{"use DistributedDataParallel, or keep that state in a buffer and write it in place"});
  }
  if (evidence.reproduced == false)
    wording.note("a replay did not show the fault again, so the cause is a guess");
  if (evidence.sink == Sink::Zeros)
    wording.note("dividing by it gives 0, so values are lost and no NaN shows it");
  if (evidence.stopped == true) wording.note("the program looked at this value, and trained no further");
  if (evidence.skipped == true && poisoned.empty()) note_skips(evidence, wording);
  return wording;
}

}  // namespace culprit::probes::non_finite
