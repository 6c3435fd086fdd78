#pragma once

#include <chrono>
#include <set>

#include "engine/tensor/errors.h"
#include "probes/hosts/engine/tick_observer.h"
#include "probes/hosts/engine/trace.h"

namespace culprit::probes {

/// Takes a run back to any tick: it restores a checkpoint and runs on from there, which gives the same
/// values bit for bit. The run's own observers hear nothing of it, and the run cannot go on
/// afterwards until restart().
class Replayer {
 public:
  /// Keeps the run's start.
  explicit Replayer(engine::Run& run);

  /// Makes the present the start, for a run that has left something out which a replay would not.
  void restart();
  std::int64_t first_tick() const { return checkpoints_.front()->cursor.moment.tick; }
  bool has_rewound() const { return has_rewound_; }

  /// Call between ticks. Spaces checkpoints so that they take a small share of the time.
  void checkpoint_if_due();
  /// Keeps the latest checkpoint for good, for the first fault that will be looked into later.
  void pin_latest();
  /// A checkpoint does not hold a graph that is still live, so a replay from it may go astray. This leaves
  /// only the start. Returns false if it has been called before.
  bool forget_checkpoints();

  /// Afterwards `tick` is the next to run. Throws ModelError if the replay goes astray.
  void rewind_to(std::int64_t tick);

  /// Runs the next tick for one listener, if any. Returns the assert that ended it; another refusal just ends
  /// it.
  std::optional<engine::RangeError> run_tick(TickObserver* listener, const engine::Rows* rows = nullptr);

  /// Replays from the first of `ticks` to the last, and traces those. `listener` hears the last.
  std::optional<engine::RangeError> trace(const std::set<std::int64_t>& ticks, Trace& trace,
                                          TickObserver* listener);

  engine::Run& run;

 private:
  using Clock = std::chrono::steady_clock;

  void take_checkpoint();

  std::vector<std::shared_ptr<const engine::Run::Checkpoint>> checkpoints_;  ///< Oldest first.
  std::size_t pinned_ = 1;
  std::shared_ptr<const engine::Run::Checkpoint> latest_;  ///< Of the last rewind.
  bool from_start_only_ = false, has_rewound_ = false;
  Clock::time_point next_due_;
};

}  // namespace culprit::probes
