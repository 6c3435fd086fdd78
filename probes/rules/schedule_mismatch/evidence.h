// A learning-rate schedule does not drive the optimizer that trains, or counts in another unit than its own.
#pragma once

#include "probes/core/rule.h"

namespace culprit::probes::schedule_mismatch {

enum class Reason : std::uint8_t {
  NeverStepped,
  SteppedTooOften,
  SteppedTooSeldom,
  OtherOptimizer,
  Overrun,
  Remade,
  GivenMetric
};
constexpr Names names_of(Reason /*reason*/) {
  return {"never-stepped", "stepped-too-often", "stepped-too-seldom", "other-optimizer", "overrun",
          "remade",        "given-metric"};
}

struct Evidence {
  std::optional<Reason> reason;
  std::string scheduler, type, argument;
  std::optional<double> length, position, rate, peak_rate;
  std::optional<std::int64_t> updates, batches;
  std::optional<double> resumed_at;

  void fields(auto&& field) {
    field("reason", reason, "What is wrong");
    field("scheduler", scheduler, "Its variable");
    field("type", type, "Its class");
    field("argument", argument, "The argument that sets its length, such as `T_max`,");
    field("length", length, "and that length");
    field("position", position, "How far it has been stepped");
    field("resumed_at", resumed_at, "Where it began, if a checkpoint gave it a start");
    field("updates", updates, "How many steps the optimizer has taken meanwhile");
    field("batches", batches, "How many an epoch has");
    field("rate", rate, "The learning rate by then,");
    field("peak_rate", peak_rate, "and the highest that it had");
  }
  Severity severity() const { return reason == Reason::Overrun ? Severity::Error : Severity::Warning; }
};

inline bool is_made_for_batches(std::string_view type, std::string_view argument) {
  return type == "CyclicLR" || argument.ends_with("steps");
}

Wording explain(const Fault<Evidence>& fault);

}  // namespace culprit::probes::schedule_mismatch
