// Guards that keep an op where it is finite, and wider types.
#include "probes/rules/non_finite/evidence.h"

namespace culprit::probes::non_finite {
namespace {

using change::At;
using Changes = std::vector<change::Any>;

std::size_t half_operands(const Evidence& evidence) {
  return std::ranges::count(evidence.operands, "float16", &NanTrace::Operand::dtype);
}

bool in_half(const Evidence& evidence) { return evidence.dtype == "float16" || half_operands(evidence) > 0; }
bool is_nan(const Evidence& evidence) { return std::isnan(evidence.born.value_or(0)); }

bool has_infinite_operand(const Evidence& evidence) {
  return std::ranges::any_of(evidence.operands,
                             [](const auto& each) { return std::isinf(each.value.value_or(0)); });
}

bool is_all_negative(const Evidence& evidence, std::size_t place = 0) {
  if (place >= evidence.operands.size()) return false;
  const NanTrace::Operand& input = evidence.operands[place];
  return input.max.value_or(1) <= 0 && input.min.value_or(0) < input.max;
}

/// By more than rounding explains.
bool is_far_below_zero(const Evidence& evidence) {
  constexpr double kShare = 0.01;
  if (evidence.operands.empty()) return false;
  const NanTrace::Operand& input = evidence.operands[0];
  return input.min && input.max > 0 && *input.min < -kShare * *input.max;
}

/// A softmax that is written out, as in a distribution, takes a row's logsumexp or maximum from it.
Domain domain_of(const Fault<Evidence>& fault) {
  const Op& op = op_at(fault.cause);
  const auto masked = std::ranges::count(fault.evidence.operands, -HUGE_VAL, &NanTrace::Operand::value);
  return op.has(kSubtracts) && masked == 2 ? Domain::Masked : op.domain;
}

/// A small number whose reciprocal the type can still hold.
std::string epsilon(const Evidence& evidence) { return in_half(evidence) ? "1e-4" : "1e-8"; }

change::WrapOperand guard(const std::string& method, std::size_t operand = 0) {
  return {"guard {} with `" + method + "`; this changes the values beyond that bound", At::Cause, operand,
          "{}" + method};
}

Changes guard_divisor(const Evidence& evidence, std::size_t place) {
  const NanTrace::Operand divisor =
      evidence.operands.empty() ? NanTrace::Operand() : evidence.operands.back();
  if (divisor.value && !divisor.shape)
    return {change::WrapOperand{"divide by 1 where {} is 0", At::Cause, place, "({} or 1)"}};
  if (divisor.dtype.starts_with("int")) return {guard(".clamp_min(1)", place)};
  Changes changes;
  // Clamping a divisor that can be negative would turn those quotients into huge ones.
  if (divisor.min >= 0) changes.emplace_back(guard(".clamp_min(" + epsilon(evidence) + ")", place));
  changes.emplace_back(change::WrapOperand{"add " + epsilon(evidence) + " to the divisor {}" +
                                               (is_nan(evidence) ? "; this changes the result slightly" : ""),
                                           At::Cause, place, "({} + " + epsilon(evidence) + ")"});
  return changes;
}

Changes guards_for(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  const std::string tiny = epsilon(evidence), margin = in_half(evidence) ? "1e-3" : "1e-6";
  const bool in_forward = fault.cause.pass == "forward";
  // A power of a large base overflows, and no lower bound helps it.
  const bool has_large_base =
      !evidence.operands.empty() && std::abs(evidence.operands[0].value.value_or(0)) > 1 && !is_nan(evidence);
  switch (domain_of(fault)) {
    case Domain::Power:
      if (has_large_base) return {};
      [[fallthrough]];
    case Domain::Root:
    case Domain::Logarithm:
      if (!in_forward || !is_far_below_zero(evidence)) return {guard(".clamp_min(" + tiny + ")")};
      return {
          change::WrapOperand{"if a layer predicts {}, as it may a variance, make it positive with softplus",
                              At::Cause, 0, "torch.nn.functional.softplus({})"}};
    case Domain::LogOnePlus: return {guard(".clamp_min(-1 + " + margin + ")")};
    case Domain::Quotient: return guard_divisor(evidence, 1);
    case Domain::Reciprocal: return guard_divisor(evidence, 0);
    case Domain::SignedUnit: return {guard(fmt::format(".clamp(-1 + {0}, 1 - {0})", margin))};
    case Domain::Unit: return {guard(fmt::format(".clamp({0}, 1 - {0})", margin))};
    case Domain::FromOne: return {guard(".clamp_min(1 + 1e-6)")};
    case Domain::Exponent: return {guard(in_half(evidence) ? ".clamp_max(10)" : ".clamp_max(30)")};
    case Domain::Deviation:
      if (!in_forward) {
        return {change::ReplaceOp{
            "take the root of the variance plus " + tiny + "; this changes the result slightly", At::Cause,
            "var", "", ".add(" + tiny + ").sqrt()"}};
      }
      [[fallthrough]];
    case Domain::Variance: {
      const std::string summary =
          "divide by n and not by n - 1, so that one element has a spread of 0; this lowers every result a "
          "little";
      if (!in_forward) return {};
      return {change::SetArgument{summary, At::Cause, "unbiased", "False", {}, /*only_if_given=*/true},
              change::SetArgument{summary, At::Cause, "correction", "0"}};
    }
    case Domain::Length:
      if (in_forward) return {};
      return {change::WrapOperand{"add " + tiny + " to {}; this changes the result slightly", At::Cause, 0,
                                  "{}.add(" + tiny + ")"}};
    case Domain::Mean:
      if (!is_nan(evidence)) return {};
      return {change::Rewrite{"take the mean of no elements as 0", At::Cause,
                              "({0}.sum() / max({0}.numel(), 1))"}};
    case Domain::Masked: return {change::UseFiniteMask{.lowest = in_half(evidence) ? -65504 : -0x1p128}};
    case Domain::Alignment:
      return {change::SetArgument{"count such samples as 0; nothing is then learned from them", At::Cause,
                                  "zero_infinity", "True"}};
    case Domain::Epsilon:
    case Domain::Everywhere: break;
  }
  return {};
}

std::string advice_for_backward(const Site& cause) {
  switch (op_at(cause).domain) {
    case Domain::Root:
    case Domain::Power:
    case Domain::Length:
    case Domain::Epsilon:
    case Domain::Deviation:
      return "a root has no finite slope at 0: keep its input away from 0, as in `(x + 1e-8).sqrt()`";
    case Domain::SignedUnit:
    case Domain::FromOne: return "the slope is infinite at 1 and -1: clamp the input to just inside";
    case Domain::Logarithm:
    case Domain::Quotient:
    case Domain::Reciprocal:
      return "keep the value away from 0 before " + quoted_op(cause) + ", as with `x.clamp_min(1e-8)`";
    default: return "keep the input of " + quoted_op(cause, "this op") + " where its slope is finite";
  }
}

std::string advice_for_forward(const Fault<Evidence>& fault) {
  switch (domain_of(fault)) {
    case Domain::Masked:
      return "softmax of a row that is all -Inf is NaN: leave one position unmasked, or drop samples that "
             "are all padding";
    case Domain::Quotient:
    case Domain::Reciprocal: return "keep the divisor away from 0, as in `x / y.clamp_min(1e-8)`";
    case Domain::Logarithm:
    case Domain::LogOnePlus:
      return "keep the input above 0, as in `x.clamp_min(1e-8).log()`; for a softmax or sigmoid, use "
             "log_softmax or logsigmoid";
    case Domain::Alignment:
      return "a target needs a frame for each label, and one more between equal neighbours: downsample the "
             "input less, or drop the sample; zero_infinity=True would leave it out of training";
    case Domain::Exponent: return "subtract the maximum before `exp`, or use logsumexp, softmax or softplus";
    case Domain::Mean:
    case Domain::Variance:
    case Domain::Deviation:
      return "check that there are enough elements: a mean needs one and a variance two";
    case Domain::Root:
    case Domain::Power:
      if (is_nan(fault.evidence)) return "a negative number has no real root: clamp the input at 0";
      [[fallthrough]];
    default:
      return "keep the inputs of " + quoted_op(fault.cause, "this op") +
             " in the range where its result is finite";
  }
}

void advise_on_update(const Evidence& evidence, Wording& wording) {
  if (evidence.dtype == "float16") {
    wording.advise(first_of({phrase("eps={} is 0 in float16", evidence.eps),
                             "the optimizer's state underflows in float16"}) +
                   ": keep the parameters in float32 and use torch.autocast, or raise eps to 1e-4");
    wording.advise("", {change::SetOptimizerEpsilon{"1e-4"}, change::SetOptimizerEpsilon{"1e-3"}});
    return;
  }
  wording.advise("check the optimizer's settings" + phrase(" (lr={}, eps={})", evidence.lr, evidence.eps));
  if (evidence.eps.value_or(1) < 1e-8) wording.advise("", {change::SetOptimizerEpsilon{"1e-8"}});
}

}  // namespace

void advise_on_op(const Fault<Evidence>& fault, Wording& wording) {
  const auto& [cause, symptom, evidence] = fault;
  const Op& op = op_at(cause);
  const bool overflows_half = cause.pass == "forward" && evidence.dtype == "float16" && !is_nan(evidence) &&
                              op.domain != Domain::Masked;
  if (cause.pass == "update") {
    advise_on_update(evidence, wording);
  } else if (op.has(kClassLoss) && is_nan(evidence)) {
    if (evidence.sample) {
      wording.advise("give " + evidence.sample_text() +
                     " a label that is not ignored, or drop it; truncation may have cut its answer off");
    }
    wording.advise(
        "a mean over no targets is 0/0: take this loss as 0 where all targets are ignored, or use "
        "reduction='sum'",
        {change::ZeroLossWithoutTargets{}});
    if (cause.step == 0)
      wording.note("this is the first batch: if all are like it, the fault is in how labels are masked");
  } else if (op.domain == Domain::Logarithm && cause.pass == "forward" && is_all_negative(evidence)) {
    wording.note("every value of its input is negative, so a clamp would leave nothing to learn from");
    wording.advise("if they are logarithms already, as from log_softmax, take the logarithm only once");
  } else if (op.has(kTakesLogs) && !op.has(kClassLoss) && op.domain != Domain::Alignment &&
             is_all_negative(evidence, 1)) {
    const std::string advice = "the target holds logarithms, and not probabilities: pass log_target=True";
    wording.advise(advice, {change::SetArgument{advice, At::Cause, "log_target", "True"}});
  } else {
    Changes changes{change::UseStableForm{},
                    change::SetArgument{"set eps=1e-4 on {}; this changes its result for tiny inputs",
                                        At::Cause,
                                        "eps",
                                        "1e-4",
                                        {},
                                        /*only_if_given=*/op.domain != Domain::Epsilon}};
    if (domain_of(fault) != Domain::Masked && has_infinite_operand(evidence))
      changes.emplace_back(change::FillWithFinite{});
    // An operand without elements has no values to report.
    if (op.has(kLoss) && is_nan(evidence) && evidence.operands.empty())
      changes.emplace_back(change::GuardEmptyLoss{});
    std::ranges::move(guards_for(fault), std::back_inserter(changes));
    const std::string advice =
        cause.pass == "backward" ? advice_for_backward(cause) : advice_for_forward(fault);
    // An edit takes the place of its sentence, and this one only passes over the samples.
    const bool is_evasion = domain_of(fault) == Domain::Alignment;
    if (is_evasion) wording.advise(advice);
    wording.advise(overflows_half || is_evasion ? "" : advice, changes);
    if ((op.domain == Domain::Logarithm || op.domain == Domain::Root) && cause.pass == "forward" &&
        is_far_below_zero(evidence)) {
      wording.note("its input goes well below 0, where a clamp leaves no gradient");
      wording.advise(
          "a probability needs a sigmoid first, and a determinant slogdet; otherwise mend the formula");
    }
    if (op.domain == Domain::Quotient && cause.pass == "forward" && !is_nan(evidence)) {
      wording.note("what is divided is not 0, so a tiny floor leaves a huge quotient");
      wording.advise(
          "if that would rule the loss, leave those elements out, or give the divisor a floor on the data's "
          "scale");
    }
    if (domain_of(fault) == Domain::Masked && cause.pass == "forward")
      wording.note(
          "if that row should not be all masked, the mask may be inverted: True marks what is left out");
  }
  if (!in_half(evidence)) return;
  wording.advise(
      overflows_half ? "float16 ends at 65504: compute this in float32 or bfloat16, or scale the input down"
                     : "",
      {change::ComputeInFloat32{half_operands(evidence)},
       change::ReplaceFloat16{"bfloat16", "bfloat16", "which has the range of float32 but fewer digits"},
       change::ReplaceFloat16{"float32", "float", "which takes twice the memory"}});
}

}  // namespace culprit::probes::non_finite
