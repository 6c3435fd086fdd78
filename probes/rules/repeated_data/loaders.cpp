// A loader that the model trains on shuffles as it did before, or its workers draw the same numbers.
#include <deque>
#include <unordered_map>

#include "probes/rules/repeated_data/evidence.h"

namespace culprit::probes::repeated_data {
namespace {

/// Two shuffles do not agree on that many samples by chance.
constexpr std::size_t kFewestSamples = 8, kMostSamples = 32;
/// Only the first passes over a data set are compared, by their first batches.
constexpr int kMostPasses = 16, kBatchesFollowed = 4;
/// Looking at a load goes through its whole model.
constexpr int kMostLoads = 64;

using Stream = WorkersStarted::Stream;

class Loaders : public Detector {
 public:
  using Detector::Detector;

  void on(const ParametersAssigned& event) {
    if (event.is_new) begin_run();
    if (event.is_new && !event.parameters.empty()) trained_ = event.parameters.front();
  }

  /// A copy for an average or a target network is loaded while the run goes on.
  void on(const WeightsLoaded& event) {
    if (readings_.empty() || ++loads_ > kMostLoads) return;
    if (std::ranges::count(event.keys().loaded, trained_, &WeightsLoaded::Key::parameter) > 0) begin_run();
  }

  void on(const Seeded& event) {
    auto& [seed, backwards] = seeds_[{event.site.line, event.generator}];
    // PyTorch's own samplers use its generator.
    const bool is_likelier = !repeated_seed_ || event.generator == Generator::Torch;
    if (seed == event.seed && backwards < backwards_ && is_likelier) repeated_seed_ = event;
    std::tie(seed, backwards) = std::tie(event.seed, backwards_);
  }

  void on(const PassBegan& event) {
    for (Reading& reading : readings_) reading.is_open &= reading.pass.number != event.pass.number;
    if (++passes_[event.pass.dataset] > kMostPasses) return;
    readings_.push_back({event.pass, backwards_});
    if (readings_.size() > 2 * kMostPasses) readings_.pop_front();
  }

  void on(const BatchLoaded& batch) {
    Reading* reading = find(batch.pass);
    if (reading == nullptr) return;
    if (++reading->batches <= kBatchesFollowed) {
      for (const TensorInfo& tensor : batch.tensors) reading->writes.insert(tensor.write());
    }
    if (reading->order.size() >= kMostSamples) return;
    reading->order.insert(reading->order.end(), batch.samples.begin(), batch.samples.end());
    reading->needs_check = true;
  }

  void on(const WorkersStarted& event) {
    if (Reading* reading = find(event.pass)) {
      reading->streams.assign(event.streams.begin(), event.streams.end());
      reading->needs_check = true;
    }
  }

  /// An evaluation is meant to repeat, so a pass counts only once a loss has come from it.
  void on(const Backward& backward) {
    ++backwards_;
    for (Reading& reading : readings_) {
      if (!reading.needs_check || (!reading.pass.shuffles && reading.streams.empty())) continue;
      if (!reading.is_trained_on && ++reading.looks <= kBatchesFollowed && feeds(reading, backward)) {
        reading.is_trained_on = true;
        reading.trained_at = backwards_;
        reading.learner = learner_of(history, backward);
      }
      reading.needs_check = !reading.is_trained_on && reading.looks < kBatchesFollowed;
      if (reading.is_trained_on && !check_order(reading, backward)) check_workers(reading, backward);
    }
  }

 private:
  struct Reading {
    DataPass pass;
    std::int64_t began_at = 0, trained_at = 0;  ///< By backward passes.
    std::int64_t batches = 0;
    std::vector<std::int64_t> order;
    std::vector<Stream> streams;
    std::set<WriteId> writes;
    Handle learner = nullptr;
    int looks = 0;
    bool is_open = true, needs_check = false, is_trained_on = false;

    /// Two loaders that are read side by side may be meant to agree.
    bool follows(const Reading& other) const {
      return other.is_trained_on && other.trained_at <= began_at && other.pass.dataset == pass.dataset &&
             other.learner == learner;
    }
  };

  /// Another run may well begin from the same seed.
  void begin_run() {
    std::erase_if(readings_, [](const Reading& reading) { return reading.is_trained_on; });
    passes_.clear();
    seeds_.clear();
    repeated_seed_.reset();
  }

  Reading* find(const DataPass& pass) {
    const auto is_it = [&](const Reading& each) { return each.is_open && each.pass.number == pass.number; };
    const auto found = std::find_if(readings_.rbegin(), readings_.rend(), is_it);
    return found != readings_.rend() ? &*found : nullptr;
  }

  bool feeds(const Reading& reading, const Backward& backward) const {
    const auto is_its = [&](const Write& write) { return reading.writes.contains(write.id); };
    return !reading.writes.empty() && history.has_ancestor(backward.roots, is_its, *reading.writes.begin());
  }

  bool check_order(const Reading& reading, const Backward& backward) {
    if (!reading.pass.shuffles || reading.order.size() < kFewestSamples ||
        std::ranges::is_sorted(reading.order))
      return false;
    std::int64_t batches = 0;
    const Reading* earlier = nullptr;
    for (const Reading& other : readings_) {
      const auto length = static_cast<std::ptrdiff_t>(std::min(other.order.size(), reading.order.size()));
      if (!reading.follows(other) || other.order.size() < kFewestSamples ||
          !std::equal(other.order.begin(), other.order.begin() + length, reading.order.begin()))
        continue;
      batches += other.batches;
      earlier = &other;
    }
    // A single batch may have been taken for a trial.
    if (batches < 2) return false;
    Evidence evidence{Reason::SameOrder, {reading.order.begin(), reading.order.begin() + kFewestSamples}};
    if (reading.pass.sampler_epoch && reading.pass.sampler_epoch == earlier->pass.sampler_epoch)
      evidence.reason = Reason::EpochNotSet;
    blame(reading, backward, evidence);
    return true;
  }

  void check_workers(const Reading& reading, const Backward& backward) {
    const auto equals = [](const Stream& one) {
      return
          [&](const Stream& other) { return other.generator == one.generator && other.state == one.state; };
    };
    for (const Stream& stream : reading.streams) {
      Evidence evidence{.reason = Reason::WorkersAlike, .generator = stream.generator};
      for (const Stream& other : reading.streams) {
        if (equals(stream)(other)) evidence.workers.push_back(other.worker);
      }
      if (evidence.workers.size() > 1) return blame(reading, backward, evidence);
    }
    for (const Stream& stream : reading.streams) {
      const auto had_it = [&](const Reading& other) {
        return reading.follows(other) && std::ranges::any_of(other.streams, equals(stream));
      };
      if (!stream.generator.empty() && std::ranges::any_of(readings_, had_it))
        return blame(reading, backward, {.reason = Reason::EpochsAlike, .generator = stream.generator});
    }
  }

  void blame(const Reading& reading, const Backward& backward, Evidence evidence) {
    const CallSite made_at = reading.pass.made_at.value_or(reading.pass.site);
    if (!first_time(made_at)) return;
    Path path{made_at, reading.pass.site.at_time_of(backward.site)};
    if (evidence.reason == Reason::EpochNotSet) {
      path = {path.symptom,
              path.symptom,
              {{made_at, "the sampler of this shuffles by the epoch that it is told"}}};
    } else if (repeated_seed_ && evidence.reason != Reason::WorkersAlike) {
      path.cause = repeated_seed_->site;
      evidence.reason = Reason::SeedInLoop;
      evidence.seed = repeated_seed_->seed;
      evidence.generator = name_of(repeated_seed_->generator);
    }
    report(path, evidence);
  }

  std::deque<Reading> readings_;
  std::unordered_map<Handle, int> passes_;  ///< By data set.
  /// The last of each line, and its time.
  std::map<std::pair<Handle, Generator>, std::pair<std::string, std::int64_t>> seeds_;
  std::optional<Seeded> repeated_seed_;
  std::int64_t backwards_ = 0;
  Handle trained_ = nullptr;  ///< A parameter of the latest optimizer.
  int loads_ = 0;
};

}  // namespace

constinit const DetectorType kLoaders = kDetector<Loaders>;

}  // namespace culprit::probes::repeated_data
