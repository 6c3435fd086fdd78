#include <algorithm>
#include <cmath>

#include "probes/rules/rules.h"

namespace culprit::probes::rules {
namespace {

/// What the value harmed: "the loss", "the gradient of model.0.weight".
std::string victim(const Facts& facts) {
  const Fact harm = facts.evidence["harm"], tensor = facts.evidence["tensor"];
  if (harm.is("loss")) return tensor.is("loss") ? "the loss" : first_of({phrase("`{}`", tensor), "the loss"});
  if (harm.is("output")) {
    return "the output of " + first_of({facts.symptom.module, tensor.text(), "the model"});
  }
  if (harm.is("gradient")) return first_of({phrase("the gradient of {}", tensor), "a gradient"});
  if (harm.is("assert")) return "the assert in " + op_of(facts.symptom, "a kernel");
  return first_of({tensor.text(), phrase("a {}", harm), "the model"});
}

/// Whether the cause is a finite value in the data, which overflowed later.
bool is_outlier(Fact evidence) {
  return evidence["origin"].is("sample") && std::isfinite(evidence["born"].number().value_or(NAN));
}

bool is_class_loss(const Site& site) { return op_mentions(site, {"cross_entropy", "nll_loss"}); }

/// The operands' values at the element that went wrong: "0 / 0", "89 and 2". More than two say little.
std::string operand_values(const Facts& facts) {
  const std::vector<Fact> operands = facts.evidence["operands"].items();
  if (operands.size() == 1) return operands[0]["value"].text();
  if (operands.size() != 2) return {};
  const bool divides = op_is(facts.cause, {"div", "truediv", "true_divide"}) || is_class_loss(facts.cause);
  return phrase("{} {} {}", operands[0]["value"], divides ? "/" : "and", operands[1]["value"]);
}

std::string operands_note(Fact evidence) {
  std::string text;
  for (const Fact operand : evidence["operands"].items()) {
    const std::string range = phrase("{}..{}", operand["min"], operand["max"]);
    if (range.empty() || operand["shape"].items().empty()) continue;
    text += (text.empty() ? "" : "; ") + phrase("{} ", operand["dtype"]) + operand["shape"].text() + " in " +
            range;
  }
  return phrase("operands: {}", text);
}

std::string advice_for_backward(const Site& cause) {
  if (op_is(cause, {"sqrt", "pow", "rsqrt"}) || op_mentions(cause, {"norm", "std", "dist", "hypot"})) {
    return "a root has no finite slope at 0: keep its input away from 0, as in `(x + 1e-8).sqrt()`";
  }
  if (op_is(cause, {"acos", "asin", "atanh", "acosh"}))
    return "the slope is infinite at 1 and -1: clamp the input to just inside";
  if (op_mentions(cause, {"log", "div", "reciprocal"})) {
    return "keep the value away from 0 before " + op_of(cause) + ", as with `x.clamp_min(1e-8)`";
  }
  return "keep the input of " + op_of(cause, "this op") + " where its slope is finite";
}

std::string advice_for_forward(const Facts& facts) {
  const auto& [cause, symptom, evidence] = facts;
  if (is_class_loss(cause) && evidence["born"].is("nan")) {
    return "a mean over no targets is 0/0: skip a batch whose targets are all ignored, or use "
           "reduction='sum'";
  }
  if (op_mentions(cause, {"softmax", "attention", "masked_fill"})) {
    return "softmax of a row that is all -Inf is NaN: leave one position unmasked, or drop samples that are "
           "all padding";
  }
  if (evidence["dtype"].is("float16") && !evidence["born"].is("nan")) {
    return "float16 ends at 65504: compute this in float32 or bfloat16, or scale the input down";
  }
  if (op_is(cause, {"div", "truediv", "true_divide", "reciprocal", "rsqrt"})) {
    return "keep the divisor away from 0, as in `x / y.clamp_min(1e-8)`";
  }
  if (op_is(cause, {"log", "log2", "log10", "log1p"})) {
    return "keep the input above 0, as in `x.clamp_min(1e-8).log()`; for a softmax or sigmoid, use "
           "log_softmax or logsigmoid";
  }
  if (op_is(cause, {"sqrt", "pow"}) && evidence["born"].is("nan"))
    return "a negative number has no real root: clamp the input at 0";
  if (op_is(cause, {"exp", "expm1"}))
    return "subtract the maximum before `exp`, or use logsumexp, softmax or softplus";
  if (op_is(cause, {"mean", "var", "std"}))
    return "check that there are enough elements: a mean needs one and a variance two";
  return "keep the inputs of " + op_of(cause, "this op") + " in the range where its result is finite";
}

std::string advice_for_update(Fact evidence) {
  if (evidence["dtype"].is("float16")) {
    return first_of({phrase("eps={} is 0 in float16", evidence["eps"]),
                     "the optimizer's state underflows in float16"}) +
           ": keep the parameters in float32 and use torch.autocast, or raise eps to 1e-4";
  }
  return "check the optimizer's settings" + phrase(" (lr={}, eps={})", evidence["lr"], evidence["eps"]);
}

// Each of these words one origin. The message says how the value began; the caller adds where it ended.

Wording from_op(const Facts& facts, const std::string& value) {
  const auto& [cause, symptom, evidence] = facts;
  const std::string inputs = phrase(" from {}", operand_values(facts));
  Wording wording;
  if (cause.pass == "backward") {
    wording.message = fmt::format("the backward of {} produced {}", actor(cause), value);
    wording.cause_label = "its gradient is " + value;
    wording.advise(advice_for_backward(cause));
    if (evidence["born"].is("nan")) {
      wording.note(
          "masking the result afterwards is no protection: a gradient of 0 times an infinite slope is NaN");
    }
  } else if (cause.pass == "update") {
    wording.message = fmt::format("the optimizer's update produced {} from finite gradients", value);
    wording.cause_label = value + " is born in this update";
    wording.advise(advice_for_update(evidence));
  } else {
    wording.message = fmt::format("{} produced {}{}", actor(cause), value, inputs);
    wording.cause_label = value + " is born here" + inputs;
    wording.note(operands_note(evidence));
    wording.advise(advice_for_forward(facts));
  }
  const std::string sample = sample_of(evidence);
  if (!sample.empty()) wording.note("it comes from " + sample + phrase(", {}", position_of(evidence)));
  return wording;
}

Wording from_sample(Fact evidence, const std::string& value) {
  const std::string sample = first_of({sample_of(evidence), "a sample"});
  const std::string holds = " holds " + value + phrase(" {}", position_of(evidence));
  Wording wording{.message = sample + holds,
                  .cause_label = first_of({phrase("sample {}", evidence["sample"]), "a sample"}) + holds};
  if (evidence["offenders"].number() > 1.0) {
    wording.note(phrase("{} of {} samples are like it", evidence["offenders"], evidence["samples"]));
  }
  wording.advise("repair or drop " + sample +
                 (is_outlier(evidence)
                      ? ", or scale or clip the data so that it cannot overflow"
                      : "; if the value means \"missing\", fill it in before the model sees it"));
  return wording;
}

Wording from_growth(const Facts& facts) {
  const Fact evidence = facts.evidence, growth = evidence["growth"];
  const std::string tensor = first_of({growth["tensor"].text(), "the values"});
  const bool by_optimizer = evidence["lr"].number().has_value();
  const std::string driver =
      by_optimizer ? phrase("updates at lr={}", evidence["lr"]) : "repeated " + actor(facts.cause, "writes");
  Wording wording{
      .message = fmt::format("{} made {} grow until {} overflowed", driver, tensor,
                             victim(facts) == tensor || evidence["harm"].is("assert") ? "it" : victim(facts)),
      .cause_label = "this drives the growth, step after step"};

  const std::vector<Fact> magnitudes = growth["magnitudes"].items();
  std::string series = growth["initial"].text();
  const std::size_t stride = magnitudes.size() / 6 + 1;
  for (std::size_t i = (magnitudes.size() + stride - 1) % stride; i < magnitudes.size(); i += stride) {
    series += (series.empty() ? "" : " -> ") + magnitudes[i].text();
  }
  wording.note(phrase("the largest magnitude in {}: {}", tensor, series));
  if (by_optimizer) {
    wording.advise(
        "lower the learning rate, or clip the gradients with clip_grad_norm_, or normalise the inputs");
  } else {
    wording.advise("check that this write is meant to run in every step, and bound its result");
  }
  return wording;
}

Wording from_origin(const Facts& facts, const std::string& value) {
  const Fact evidence = facts.evidence, origin = evidence["origin"];
  if (origin.is("op")) return from_op(facts, value);
  if (origin.is("sample")) return from_sample(evidence, value);
  if (origin.is("growth")) return from_growth(facts);
  if (origin.is("checkpoint")) {
    const bool in_state = evidence["harm"].is("parameter") || evidence["harm"].is("buffer");
    return {.message =
                "the loaded weights hold " + value + (in_state ? phrase(" in {}", evidence["tensor"]) : ""),
            .cause_label = value + " is loaded here",
            .advice = {"load an earlier checkpoint, and look for the cause in the run that saved this one"}};
  }
  if (origin.is("compiled")) {
    return {.message = "a compiled region produced " + value,
            .cause_label = "the origin is inside this compiled region",
            .advice = {"rerun with TORCHDYNAMO_DISABLE=1 to find the op"}};
  }
  if (origin.is("input")) {
    return {.message = value + " came from outside PyTorch",
            .cause_label = "first read here",
            .advice = {"check the code that made this tensor's data, such as NumPy or a file reader"}};
  }
  if (origin.is("uninitialized")) {
    return {
        .message = "memory that was never initialised held " + value,
        .cause_label = "allocated here, and read before anything was written to it",
        .advice = {"fill the tensor, as with nn.init or torch.zeros; torch.empty and torch.Tensor do not"}};
  }
  if (origin.is("rank")) {
    return {.message = value + " arrived from another rank",
            .cause_label = "received here",
            .advice = {"watch every node, with one shared --dir, to find the rank where it began"}};
  }
  return {.message = value + " of unknown origin appeared", .cause_label = "first seen here"};
}

}  // namespace

Wording non_finite(const Facts& facts) {
  const Fact evidence = facts.evidence;
  const std::string born =
      first_of({evidence["born"].text(), evidence["value"].text(), "a non-finite value"});
  const std::string last = first_of({evidence["value"].text(), born});
  const std::vector<Fact> poisoned = evidence["poisoned"].items();

  Wording wording = from_origin(facts, born);
  const bool loaded = evidence["origin"].is("checkpoint");
  if (!evidence["origin"].is("growth") && !loaded) {
    wording.message += fmt::format(", which {}reached {}{}", is_outlier(evidence) ? "overflowed and " : "",
                                   victim(facts), last == born ? "" : " as " + last);
  }
  // Where the two are one place, the cause's label says it all.
  if (!same_stretch(facts.cause, facts.symptom)) {
    wording.symptom_label = fmt::format("{} reaches {}", last, victim(facts));
  }
  wording.note(phrase("spoiled: {}", listing(poisoned)));
  const auto is_statistic = [](Fact name) { return name.text().find("running_") != std::string::npos; };
  if (!loaded && std::ranges::any_of(poisoned, is_statistic)) {
    wording.note(
        "batch norm takes in its statistics in the forward pass, so skipping the step does not protect them, "
        "and eval mode stays spoiled for good");
  }
  if (const std::string lost = listing(evidence["lost_attributes"].items()); !lost.empty()) {
    wording.note("DataParallel runs each call on fresh copies of " + facts.cause.module +
                 ", so what its forward assigns is forgotten: " + lost);
    wording.advice.insert(
        wording.advice.begin(),
        "use DistributedDataParallel, or keep that state in a buffer and write it in place");
  }
  if (evidence["reproduced"].is_false())
    wording.note("a replay did not show the fault again, so the cause is a guess");
  if (evidence["skipped"].is_true() && poisoned.empty()) {
    if (evidence["skipped_steps"].number() > 1)
      wording.note(phrase("{} steps went this way", evidence["skipped_steps"]));
    wording.severity = Severity::Warning;
    wording.note("the loop skipped this step and nothing was spoiled, but the batch is lost to training");
  }
  return wording;
}

}  // namespace culprit::probes::rules
