// A NaN or an infinity has done harm. judge.cpp decides that, cause.cpp finds what to blame, and wording.cpp
// and remedies.cpp say it.
#pragma once

#include "probes/core/rule.h"
#include "probes/core/samples.h"

namespace culprit::probes {

constexpr Names names_of(NanTrace::Origin /*origin*/) {
  return {"unknown",  "op",    "sample",        "checkpoint", "growth",
          "compiled", "input", "uninitialized", "rank",       "literal"};
}
constexpr Names names_of(NanTrace::Sink /*sink*/) {
  return {"output", "loss", "gradient", "parameter", "buffer", "assert", "zeros", "check"};
}

namespace non_finite {

using Origin = NanTrace::Origin;
using Sink = NanTrace::Sink;

struct Growth {
  std::string tensor;
  std::optional<double> initial;
  std::int64_t first_step = 0;
  std::vector<double> magnitudes;

  void fields(auto&& field) {
    field("tensor", tensor, "The first to grow");
    field("initial", initial, "Its largest magnitude at the start");
    field("first_step", first_step, "The step of the first of `magnitudes`");
    field("magnitudes", magnitudes, "Its largest magnitude before each of the last steps");
  }
};

struct Evidence : SampleEvidence {
  Origin origin = Origin::Unknown;
  std::optional<Sink> sink;
  std::string tensor, dtype;
  std::optional<double> born, value, lr, eps, loss_scale;
  std::vector<NanTrace::Operand> operands;
  std::optional<std::vector<std::string>> poisoned;
  std::optional<Growth> growth;
  std::vector<std::string> lost_attributes;
  std::vector<NanTrace::Layer> layers;
  std::optional<bool> skipped, stalled, stopped, reproduced;
  std::optional<std::int64_t> skipped_steps, trained_steps;

  void fields(auto&& field) {
    field("origin", origin,
          "Where it began. `input` was made outside PyTorch, and `rank` was sent by a rank that was not "
          "watched");
    field("born", born, "The value at the cause");
    field("value", value, "The value at the symptom");
    field("harm", sink,
          "What it reached. `zeros` is a division by it, which left zeros and no NaN, and `check` one that "
          "raised an error");
    field("tensor", tensor, "The name of that");
    field("operands", operands, "Of the op in which it was born");
    field("dtype", dtype, "Of that op's result");
    SampleEvidence::fields(field);
    field("poisoned", poisoned, "The parameters and buffers that it spoiled");
    field("growth", growth, "How a tensor grew until something overflowed");
    field("lr", lr, "The optimizer's learning rate");
    field("eps", eps, "The optimizer's epsilon");
    field("skipped", skipped, "The loop, or its GradScaler, left the step out");
    field("skipped_steps", skipped_steps, "How many steps went that way");
    field("stalled", stalled, "So many did that training got nowhere");
    field("stopped", stopped, "The program looked at it, and trained no further");
    field("trained_steps", trained_steps, "How many steps trained, if it stalled");
    field("loss_scale", loss_scale, "The scale at which a GradScaler last skipped one");
    field("lost_attributes", lost_attributes,
          "What the module sets on itself, and a DataParallel replica forgets");
    field("layers", layers, "Each layer's largest output, in the order of the forward");
    field("reproduced", reproduced, "False if a replay did not show the fault");
  }
  Severity severity() const {
    const bool is_passing = (skipped == true && stalled != true) || sink == Sink::Zeros;
    const bool is_harmless = is_passing && (!poisoned || poisoned->empty());
    return is_harmless ? Severity::Warning : Severity::Error;
  }
};

/// Weighs a host's trace, and adds what it shows to the evidence.
Path find_cause(const NanTrace& trace, Evidence& evidence);

Wording explain(const Fault<Evidence>& fault);
/// For a value that was born in an op.
void advise_on_op(const Fault<Evidence>& fault, Wording& wording);

}  // namespace non_finite
}  // namespace culprit::probes
