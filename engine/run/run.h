#pragma once

#include <map>

#include "engine/run/inventory.h"
#include "engine/run/split.h"
#include "engine/tensor/context.h"
#include "engine/values/snapshot.h"

namespace culprit::engine {

class Excerpt;

struct RunOptions {
  /// Floats have no values, and only the first steps and the last of each phase run, for two epochs, or
  /// for a few more while there is code that waits for a later one.
  bool shapes_only = false;
  std::optional<std::int64_t> epochs;
  std::optional<std::uint64_t> seed;
};

/// A config being run, one tick at a time. A tick is a step, or a phase's `before` or `after` block.
/// Its Context is the current one for as long as it lives.
class Run {
 public:
  enum class Stage : std::uint8_t { Before, Step, After };

  /// The tick that comes next.
  struct Cursor {
    Moment moment{.phase = 0, .tick = 0};
    Stage stage = Stage::Before;
    std::int64_t steps_in_phase = 0;  ///< Behind moment.step once a shapes-only run has left some out.
    std::int64_t steps_completed = 0;
  };

  /// All that a later tick depends on.
  struct Checkpoint {
    Cursor cursor;
    Snapshot state;
  };

  /// Builds the objects, loads the weights and opens the data. Throws InputError.
  Run(const Config& config, kernels::Backend& backend, const RunOptions& options);

  bool finished() const { return cursor_.moment.epoch == epochs_ || cursor_.moment.tick == end_tick_; }
  /// Throws ModelError where PyTorch would raise, and InputError. The cursor then stays where it was.
  /// `rows` stands in for a step's own batch.
  void advance(const Rows* rows = nullptr);
  /// Moves on without running the next tick, or what an error has left of it.
  void skip_tick() { end_tick(false); }

  std::shared_ptr<const Checkpoint> checkpoint();
  void restore(const Checkpoint& checkpoint);

  /// Has a shapes-only run take in a step of the first epoch that it would leave out, with these rows.
  void include_step(int phase, std::int64_t step, Rows rows);
  void include_all_steps(int phase);

  /// Where the code starts that a shapes-only run has not come to. Nothing for another run.
  std::vector<const Location*> unreached() const;

  const Config& config() const { return config_; }
  const Cursor& cursor() const { return cursor_; }
  std::int64_t epochs() const { return epochs_; }
  /// With those that a shapes-only run leaves out.
  std::int64_t all_epochs() const { return all_epochs_; }
  std::uint64_t seed() const { return seed_; }
  std::int64_t steps_in(int phase) const;
  Split& split_of(int phase) { return splits_[config_.phases[phase].split]; }
  const std::vector<Split>& splits() const { return splits_; }
  /// What the config resumes from, or null.
  const Excerpt* excerpt() const { return excerpt_.get(); }
  /// The samples of a step's batch.
  Rows rows_at(const Moment& moment);

  Context& context() { return context_; }
  Interpreter& interpreter() { return interpreter_; }
  const Inventory& inventory() const { return inventory_; }

 private:
  void set_up();
  void open_excerpt(std::vector<std::vector<std::unique_ptr<Column>>>& columns);
  Interpreter::Flow run_step(const PhaseConfig& phase, const Rows& rows);
  void end_tick(bool breaks);
  std::int64_t step_after(const Moment& moment) const;
  bool needs_another_epoch() const;

  const Config& config_;
  std::int64_t all_epochs_;
  std::int64_t epochs_;  ///< Fewer in a shapes-only run.
  std::uint64_t seed_;
  Context context_;
  Scoped<Context*> current_{current_context, &context_};
  Interpreter interpreter_;
  Inventory inventory_;
  std::vector<Split> splits_;
  std::shared_ptr<Excerpt> excerpt_;
  Cursor cursor_;
  std::optional<std::int64_t> end_tick_;
  std::map<std::pair<int, std::int64_t>, Rows> included_steps_;
  std::vector<bool> runs_all_steps_;
};

}  // namespace culprit::engine
