// A seed that is set again in the loop, so that the training draws the same numbers as before.
#include "probes/rules/repeated_data/evidence.h"

namespace culprit::probes::repeated_data {
namespace {

/// A line that has not made the training repeat itself in that many rounds never will.
constexpr int kMostRounds = 4;

/// The generator's state at the next backward() tells whether a seed has lasted, or was undone as by
/// fork_rng.
class Seeds : public Detector {
 public:
  using Detector::Detector;

  // Another run may well begin from the same seed.
  void on(const ParametersAssigned& event) {
    if (event.is_new) lines_.clear();
  }
  void on(const WeightsLoaded& /*event*/) { lines_.clear(); }
  void on(const OptimizerStep& /*step*/) { ++updates_; }

  void on(const Seeded& event) {
    Line& line = lines_.try_emplace({event.site.line, event.generator}, Line{event}).first->second;
    if (line.call.seed != event.seed) line.rounds = kMostRounds;
    if (line.rounds >= kMostRounds || line.since != kNoWrite) return;
    line.call = event;
    line.since = history.now();
    line.awaits_draws = false;
    if (event.generator != Generator::Torch) line.seeded_state = host.random_state(event.generator);
  }

  void on(const Backward& backward) {
    for (auto& [key, line] : lines_) {
      if (std::exchange(line.awaits_draws, false) && host.random_state(key.second) != line.state)
        blame(line, backward);
      if (line.since != kNoWrite && line.rounds < kMostRounds) look(line, backward);
    }
  }

 private:
  struct Line {
    Seeded call;
    WriteId since = kNoWrite;  ///< Of its latest call, until a backward() follows.
    std::string seeded_state, state;
    std::map<Handle, std::string> states;  ///< At the last look, by learner.
    std::int64_t updates = 0;
    int rounds = 0;
    bool awaits_draws = false;
  };

  void look(Line& line, const Backward& backward) {
    const WriteId since = std::exchange(line.since, kNoWrite);
    const bool has_updated = std::exchange(line.updates, updates_) < updates_;
    line.state = host.random_state(line.call.generator);
    const std::string earlier = std::exchange(line.states[learner_of(history, backward)], line.state);
    // Batches whose gradients are accumulated are one round.
    if (earlier.empty() || !has_updated) return;
    ++line.rounds;
    if (earlier != line.state) return;
    if (line.call.generator == Generator::Torch) {
      const auto draws = [](const Write& write) { return write.has(kRandom); };
      if (history.has_ancestor(backward.roots, draws, since)) blame(line, backward);
      return;
    }
    // Their draws are no ops. Those that came before an evaluation may have been for that.
    const auto evaluates = [](const Write& write) { return write.has(kLayer) && !write.gradients_enabled; };
    line.awaits_draws = line.state == line.seeded_state || history.first_since(since, evaluates) != nullptr;
    if (!line.awaits_draws) blame(line, backward);
  }

  void blame(Line& line, const Backward& backward) {
    line.rounds = kMostRounds;
    if (std::exchange(has_reported_, true)) return;
    report({line.call.site, backward.site}, Evidence{.reason = Reason::SeedInLoop,
                                                     .seed = line.call.seed,
                                                     .generator = name_of(line.call.generator)});
  }

  std::map<std::pair<Handle, Generator>, Line> lines_;
  std::int64_t updates_ = 0;
  bool has_reported_ = false;
};

}  // namespace

constinit const DetectorType kSeedCalls = kDetector<Seeds>;

}  // namespace culprit::probes::repeated_data
