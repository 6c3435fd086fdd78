#include "probes/hosts/engine/replayer.h"

#include <algorithm>

namespace culprit::probes {

using namespace engine;

Replayer::Replayer(Run& run) : run(run) { take_checkpoint(); }

void Replayer::restart() {
  checkpoints_.clear();
  latest_.reset();
  pinned_ = 1;
  from_start_only_ = has_rewound_ = false;
  take_checkpoint();
}

void Replayer::take_checkpoint() {
  constexpr int kRunningPerCheckpoint = 300;
  constexpr auto kShortestGap = std::chrono::milliseconds(200);
  // Two recent ones, so that the steps just before a fault are always near.
  if (checkpoints_.size() == pinned_ + 2) checkpoints_.erase(checkpoints_.end() - 2);
  run.context().backend->wait();  // What is left of the step is no part of the cost.
  const Clock::time_point before = Clock::now();
  checkpoints_.push_back(run.checkpoint());
  run.context().backend->wait();  // For the true time, and so that the next step starts as the others do.
  const Clock::time_point after = Clock::now();
  // A checkpoint keeps the gradients' buffers, so a GPU must then capture its graphs again, for new
  // addresses.
  const int rarity = run.context().backend->is_host() ? 1 : 5;
  next_due_ =
      after + rarity * std::max<Clock::duration>({(after - before) * kRunningPerCheckpoint, kShortestGap});
}

void Replayer::checkpoint_if_due() {
  if (Clock::now() >= next_due_) take_checkpoint();
}

void Replayer::pin_latest() {
  if (pinned_ > 1 || checkpoints_.size() == 1) return;
  checkpoints_.erase(checkpoints_.begin() + pinned_, checkpoints_.end() - 1);
  pinned_ = checkpoints_.size();
}

bool Replayer::forget_checkpoints() {
  checkpoints_.resize(pinned_ = 1);
  latest_.reset();
  return !std::exchange(from_start_only_, true);
}

void Replayer::rewind_to(std::int64_t tick) {
  const auto start = std::find_if(checkpoints_.rbegin(), checkpoints_.rend(), [&](const auto& checkpoint) {
    return checkpoint->cursor.moment.tick <= tick;
  });
  has_rewound_ = true;
  run.context().observers.clear();
  run.context().launch_observer = nullptr;
  const bool is_near = latest_ && latest_->cursor.moment.tick <= tick &&
                       latest_->cursor.moment.tick >= (*start)->cursor.moment.tick;
  run.restore(is_near ? *latest_ : **start);
  if (run.cursor().moment.tick < tick) {
    while (run.cursor().moment.tick < tick) run.advance();
    // Kept, so that further looks at this tick need not run up to it again.
    if (!from_start_only_) latest_ = run.checkpoint();
  }
  run.context().backend->take_non_finite_flag();
}

std::optional<RangeError> Replayer::run_tick(TickObserver* listener, const Rows* rows) {
  std::vector<Observer*> observers = run.context().observers;
  if (listener != nullptr) observers.push_back(listener);
  const Scoped listening(run.context().observers, observers);
  std::optional<RangeError> assertion;
  if (listener != nullptr) listener->before_tick();
  try {
    run.advance(rows);
  } catch (const RangeError& error) {
    assertion = error;
  } catch (const ModelError&) {
    abandon_launch();
  }
  if (listener != nullptr) listener->after_tick();
  return assertion;
}

std::optional<RangeError> Replayer::trace(const std::set<std::int64_t>& ticks, Trace& trace,
                                          TickObserver* listener) {
  rewind_to(*ticks.begin());
  for (const std::int64_t tick : ticks) {
    if (run.cursor().moment.tick < tick) trace.freeze();
    while (run.cursor().moment.tick < tick) run.advance();
    const bool is_last = tick == *ticks.rbegin();
    trace.resume(run);
    std::optional<RangeError> assertion = run_tick(is_last ? listener : nullptr);
    trace.pause(run);
    if (is_last) return assertion;
  }
  return std::nullopt;
}

}  // namespace culprit::probes
