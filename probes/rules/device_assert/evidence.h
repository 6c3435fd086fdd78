// A label, index or probability is outside the range that a kernel accepts.
#pragma once

#include "probes/core/layers.h"
#include "probes/core/rule.h"
#include "probes/core/samples.h"

namespace culprit::probes::device_assert {

enum class Checks : std::uint8_t { Class, Index, Probability, Trap };
constexpr Names names_of(Checks /*checks*/) { return {"class", "index", "probability", "trap"}; }

enum class Origin : std::uint8_t { Data, Op };
constexpr Names names_of(Origin /*origin*/) { return {"data", "op"}; }

struct Extent {
  double low = 0, high = 0;

  void fields(auto&& field) {
    field("low", low, "Its smallest value");
    field("high", high, "Its largest value");
  }
};

struct Evidence : SampleEvidence {
  Checks checks = Checks::Index;
  std::optional<double> value, size, low, high, ignore_index, in_data;
  std::optional<Origin> origin;
  std::optional<std::int64_t> offenders_in_batch, batch_row, threads;
  std::optional<LayerEvidence> layer;
  std::optional<bool> in_evaluation, reproduced, exact;
  std::optional<Json> block, thread;
  std::string error, assertion, assertion_at;
  std::vector<Site> suspects;
  std::vector<Extent> made_from;
  std::optional<double> scalar;
  std::optional<bool> counts_places, by_collator, kept, is_target;

  void fields(auto&& field) {
    field("checks", checks, "What the kernel checks. A `trap` is an assert in someone else's kernel");
    field("value", value, "The first value that is out of range");
    field("size", size, "The number of classes or rows");
    field("low", low, "The least probability allowed");
    field("high", high, "The greatest probability allowed");
    field("ignore_index", ignore_index, "The label that the loss leaves out");
    field("origin", origin, "Whether it came so with the data, or an op took it out of range");
    field("in_data", in_data, "The value in the data, if an op changed it");
    field("made_from", made_from, "The integer operands of that op, where they were measured");
    field("scalar", scalar, "The number that it adds or multiplies by");
    field("counts_places", counts_places, "The value is a position in a sequence");
    field("by_collator", by_collator, "A `collate_fn` put it into the batch, and no sample held it");
    field("kept", kept, "A model has kept it from an earlier step");
    field("is_target", is_target, "It is in the target of a loss whose predictions are probabilities");
    SampleEvidence::fields(field);
    field("offenders_in_batch", offenders_in_batch, "How many values of the operand are out of range");
    field("batch_row", batch_row, "Its row in the operand, where the sample is unknown");
    field("layer", layer, "The layer whose size sets the range");
    field("in_evaluation", in_evaluation, "It was met while no gradients were taken");
    field("reproduced", reproduced, "False if a replay did not show the fault");
    field("block", block, "The first failing thread's block: a number, or [x, y, z]");
    field("thread", thread, "That thread, likewise");
    field("error", error, "For a trap: CUDA's error");
    field("exact", exact, "For a trap: whether the launch is known");
    field("suspects", suspects, "If it is not: the sites of the last few launches");
    field("assertion", assertion, "The assertion, from the driver's text");
    field("assertion_at", assertion_at, "Its place in the kernel's source");
    field("threads", threads, "How many threads failed it");
  }
  Severity severity() const { return Severity::Error; }
};

/// Whether the value looks like a real class or token, and not like a slip or a mark for "no label".
bool is_layer_at_fault(const Evidence& evidence, bool is_common);

Wording explain(const Fault<Evidence>& fault);

}  // namespace culprit::probes::device_assert
