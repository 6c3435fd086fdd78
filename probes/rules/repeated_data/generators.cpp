// A generator that is seeded again for each batch, so that all of them get the same noise.
#include "probes/rules/repeated_data/evidence.h"

namespace culprit::probes::repeated_data {
namespace {

/// Two updates in a row may be meant to share their noise.
constexpr int kFewestRepeats = 3;
/// A line is left alone after that many backward passes, of which one update may take several.
constexpr int kMostLooks = 256;

/// A generator of one's own is also the usual way to get the same projection, mask or split each time. So
/// only numbers count that differ from sample to sample, and go into a batch element by element.
class Generators : public Detector {
 public:
  using Detector::Detector;

  // Another run may well begin from the same seed.
  void on(const ParametersAssigned& event) {
    if (event.is_new) lines_.clear();
  }
  void on(const OptimizerStep& /*step*/) { ++updates_; }

  void on(const GeneratorUsed& event) {
    if (event.site.pass != Pass::Forward || event.site.line == nullptr) return;
    Line& line = lines_[event.site.line];
    // A data set may give each sample a seed of its own, which the second shows.
    if (line.is_settled || ++line.draws > (event.site.has(kFetching) ? 2 : 1)) return;
    const GeneratorUsed::State state = event.state();
    line.is_settled = line.state && line.state->digest != state.digest;
    line.state = state;
    line.site = event.site;
    line.since = history.now();
  }

  void on(const Backward& backward) {
    for (auto& [handle, line] : lines_) {
      if (std::exchange(line.draws, 0) > 0 && !line.is_settled) look(line, backward);
    }
    step_began_ = history.now();
  }

 private:
  struct Line {
    CallSite site;
    std::optional<GeneratorUsed::State> state;
    WriteId since = kNoWrite;  ///< Of the last draw that was looked at.
    std::int64_t updates = -1, draws = 0;
    std::map<Handle, int> repeats;  ///< By learner.
    int looks = 0, misses = 0;
    bool is_settled = false;
  };

  void look(Line& line, const Backward& backward) {
    int& repeats = line.repeats[learner_of(history, backward)];
    // Batches whose gradients are accumulated are one round.
    if (std::exchange(line.updates, updates_) < updates_) {
      int& count = is_noise(line, backward) ? repeats : line.misses;
      ++count;
    }
    line.is_settled = std::max(repeats, line.misses) == kFewestRepeats || ++line.looks == kMostLooks;
    if (repeats < kFewestRepeats || !first_time(line.site)) return;
    report({host.seeded_at(line.site).value_or(line.site).at_time_of(line.site), line.site},
           Evidence{.reason = Reason::SeedInLoop,
                    .seed = line.state ? std::to_string(line.state->seed) : "",
                    .generator = kOwnGenerator});
  }

  bool is_noise(const Line& line, const Backward& backward) const {
    const Write* draw = history.first_since(line.since, [&](const Write& write) {
      return write.op == line.site.op && write.site.line == line.site.line;
    });
    if (draw == nullptr) return false;
    const auto takes_such_batch = [&](const Write& write) {
      return write.has(kLayer) && write.reads_parameter && write.input_rows == draw->rows;
    };
    const bool is_for_sample = line.site.has(kFetching);
    if (!is_for_sample &&
        (draw->rows < 2 || !history.has_ancestor(backward.roots, takes_such_batch, step_began_)))
      return false;
    // One mask for all samples may be part of the task, as in inpainting.
    const Traits mixing = is_for_sample ? Traits{kAdds} : kAdds | kMultiplies | kMaskFirst | kMaskSecond;
    const auto mixes_it_in = [&](const Write& write) {
      if (!write.has(mixing) || write.sources < 2 || write.reads_parameter || write.rows != draw->rows)
        return false;
      return std::ranges::any_of(history.sources_of(write), [&](WriteId source) {
        const Write* noise = history.at(source);
        return noise != nullptr && noise->rank == write.rank && is_made_of(noise, *draw);
      });
    };
    if (!is_for_sample) return history.has_ancestor(backward.roots, mixes_it_in, draw->id);
    // A batch has no trail to its samples, but is the next one to be loaded.
    const Write* mixed = history.first_since(draw->id, mixes_it_in);
    const Write* batch =
        history.first_since(draw->id, [](const Write& write) { return write.change == Change::Loaded; });
    return mixed != nullptr && batch != nullptr && mixed->id < batch->id &&
           history.descends_from(backward.roots, batch->id);
  }

  /// Of nothing else, as when it is scaled, compared or moved.
  bool is_made_of(const Write* write, const Write& draw) const {
    while (write != nullptr && write->id > draw.id && write->sources == 1) write = history.source_of(*write);
    return write == &draw;
  }

  std::map<Handle, Line> lines_;
  std::int64_t updates_ = 0;
  WriteId step_began_ = 0;
};

}  // namespace

constinit const DetectorType kOwnGenerators = kDetector<Generators>;

}  // namespace culprit::probes::repeated_data
