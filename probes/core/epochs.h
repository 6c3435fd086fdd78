// Counts the passes over the data that a run trains on, which a script never announces.
#pragma once

#include "probes/core/events.h"

namespace culprit::probes {

/// A detector hands it these three events.
class Epochs {
 public:
  void on(const PassBegan& event);
  void on(const BatchLoaded& event);
  void on(const Backward& event);

  /// With the one that is under way. It stays 0 for a loop that has no loader.
  std::int64_t begun() const { return begun_; }
  /// The length of an epoch, once that is known.
  std::optional<std::int64_t> batches() const { return batches_; }
  std::optional<std::int64_t> planned() const { return planned_; }

 private:
  struct Reading {
    std::optional<std::int64_t> length, planned;
    std::int64_t used_at = 0, batches = 0, trained = 0;
  };

  std::map<std::int64_t, Reading> readings_;  ///< The latest, by their number.
  std::optional<std::int64_t> fresh_;         ///< The pass of the last batch, until a backward() follows.
  std::int64_t begun_ = 0, longest_ = 0, clock_ = 0;
  std::optional<std::int64_t> batches_, planned_;
};

}  // namespace culprit::probes
