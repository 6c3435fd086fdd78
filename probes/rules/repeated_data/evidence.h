// What is meant to be random comes again.
#pragma once

#include "probes/core/rule.h"

namespace culprit::probes::repeated_data {

enum class Reason : std::uint8_t {
  EpochNotSet,
  SeedInLoop,
  SameOrder,
  WorkersAlike,
  EpochsAlike,
  RanksAlike
};
constexpr Names names_of(Reason /*reason*/) {
  return {"epoch-not-set", "seed-in-loop", "same-order", "workers-alike", "epochs-alike", "ranks-alike"};
}

struct Evidence {
  std::optional<Reason> reason;
  std::vector<std::int64_t> samples, workers, alike;
  std::string seed, generator;

  void fields(auto&& field) {
    field(
        "reason", reason,
        "A sampler is not told of the epoch, a seed is set again, a shuffle repeats for another reason, or a "
        "loader's workers start from the state of each other, or of the last epoch's, or ranks read the same "
        "batches");
    field("samples", samples, "The first of the samples that come again in the same order");
    field("seed", seed, "The seed that is set again");
    field("generator", generator, "The generator that repeats. Without one, workers yield the same batches");
    field("workers", workers, "The workers that draw alike");
    field("alike", alike, "The ranks that read the same batches");
  }
  Severity severity() const { return Severity::Warning; }

  static std::optional<Incident> compare(std::span<const std::vector<Member>> groups);
};

/// The `generator` of a seed that is set again for one that the program made.
inline constexpr const char* kOwnGenerator = "torch.Generator";

/// The model that a backward pass trains, or null. Another one may well be given the same numbers.
inline Handle learner_of(const History& history, const Backward& backward) {
  const auto applies_weights = [](const Write& write) { return write.reads_parameter && write.site.model; };
  const Write* last =
      backward.roots.empty() ? nullptr : history.find_ancestor(backward.roots[0].write(), applies_weights);
  return last != nullptr ? last->site.model : nullptr;
}

extern const DetectorType kLoaders, kSeedCalls, kOwnGenerators;

}  // namespace culprit::probes::repeated_data
