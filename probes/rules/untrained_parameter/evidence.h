// What should learn, does not change. Each way to that has a detector in a file of its own.
#pragma once

#include "probes/core/cuts.h"
#include "probes/core/rule.h"

namespace culprit::probes::untrained_parameter {

enum class Reason : std::uint8_t {
  NoOptimizer,
  OlderCopy,
  PlainList,
  NeverStepped,
  Cut,
  Cleared,
  Rounding,
  ZeroRate,
  Unregistered,
  Frozen,
  MadeInForward,
  NoBackward,
  StepFirst,
  OneClass
};
constexpr Names names_of(Reason /*reason*/) {
  return {"no-optimizer",    "older-copy",  "plain-list", "never-stepped", "cut",
          "cleared",         "rounding",    "zero-rate",  "unregistered",  "frozen",
          "made-in-forward", "no-backward", "step-first", "one-class"};
}

struct Evidence {
  std::optional<Reason> reason;
  std::vector<std::string> parameters;
  std::string optimizer;
  bool in_optimizer = true;
  std::optional<Cut> cut;
  std::string dtype;
  std::optional<double> rate;

  void fields(auto&& field) {
    field("reason", reason, "Why they do not learn");
    field("parameters", parameters, "Those that never change");
    field("optimizer", optimizer,
          "The optimizer that holds the first of them, or else the rest of their model");
    field("in_optimizer", in_optimizer, "It holds them");
    field("cut", cut, "What cuts them from the graph, as for `no-grad-path`");
    field("dtype", dtype, "The type in which their updates are lost");
    field("rate", rate, "The learning rate at which that happens, or 0 if the optimizer was made with that");
  }
  Severity severity() const { return Severity::Warning; }
  bool yields_to(const Rival& other) const {
    return (reason == Reason::ZeroRate && other.rule == "schedule-mismatch") ||
           (reason == Reason::Rounding && other.rule == "ineffective-clipping") ||
           (reason == Reason::Cleared && other.rule == "non-finite") ||
           ((reason == Reason::Cut || reason == Reason::Frozen) && other.rule == "no-grad-path" &&
            other.severity == Severity::Error);
  }
};

/// A later stage of the training may bring a parameter in. One that has waited for that many steps is
/// reported all the same, since a long job may never come to its end.
inline constexpr std::int64_t kLongestStage = 1000;
/// For what no later stage explains. Tasks may still take turns, and an update by hand may come now and then.
inline constexpr std::int64_t kStepsToBeSure = 16;

/// The latest forward op to read each of these values, by value, among those that `counts`.
std::map<WriteId, const Write*> readers_of(const History& history, const std::set<WriteId>& values,
                                           WriteId since, const History::Test& counts = {});

extern const DetectorType kLeftOut, kCutOff, kCleared, kRoundedAway, kZeroRate, kFrozen, kNoBackward,
    kOneClass;

/// Files a dead optimizer under a handle that nothing of the program's has, and returns that.
template <class Optimizer>
Handle set_aside(std::map<Handle, Optimizer>& optimizers, Handle handle) {
  auto dead = optimizers.extract(handle);
  dead.key() = &dead.mapped();
  return optimizers.insert(std::move(dead)).position->first;
}

/// Clears the way for a new optimizer. A dead one may have had its handle, and a verdict that waits for the
/// end.
template <class Optimizer>
void make_room(std::map<Handle, Optimizer>& optimizers, Handle handle) {
  if (optimizers[handle].suspicion) set_aside(optimizers, handle);
  optimizers.erase(handle);
}

}  // namespace culprit::probes::untrained_parameter
