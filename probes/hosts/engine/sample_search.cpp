#include "probes/hosts/engine/sample_search.h"

#include <algorithm>

namespace culprit::probes {

using namespace engine;

std::optional<Moment> stand_in_batch(Run& run, Moment when) {
  // The batch before has just passed. The first step of a phase has none, and tries the next one.
  when.step += when.step > 0 ? -1 : 1;
  return when.step < run.split_of(when.phase).batches() ? std::optional(when) : std::nullopt;
}

std::optional<std::int64_t> find_spoiling_sample(Replayer& replayer, const Masks& masks, const Moment& when) {
  Run& run = replayer.run;
  replayer.rewind_to(when.tick);
  if (run.cursor().stage != Run::Stage::Step) return std::nullopt;
  const std::optional<Moment> other = stand_in_batch(run, when);
  if (!other) return std::nullopt;
  const Rows rows = run.rows_at(when), stand_ins = run.rows_at(*other);

  // Whether the step does harm with its own rows from `first` up to `end`, and stand-ins elsewhere.
  const auto does_harm = [&](std::size_t first, std::size_t end) {
    Rows mixed(rows.size());
    for (std::size_t i = 0; i < mixed.size(); ++i) {
      mixed[i] = i >= first && i < end ? rows[i] : stand_ins[i % stand_ins.size()];
    }
    replayer.rewind_to(when.tick);
    SinkFlag flag(run, masks);
    const bool asserts = replayer.run_tick(&flag, &mixed).has_value();
    return flag.take() || asserts;
  };
  if (does_harm(0, 0)) return std::nullopt;

  std::size_t healthy = 0, spoiled = rows.size();
  while (spoiled - healthy > 1) {
    const std::size_t middle = (healthy + spoiled) / 2;
    (does_harm(0, middle) ? spoiled : healthy) = middle;
  }
  return does_harm(healthy, spoiled) ? std::optional(rows[healthy]) : std::nullopt;
}

}  // namespace culprit::probes
