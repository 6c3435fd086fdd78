#include "probes/core/epochs.h"

#include <algorithm>

namespace culprit::probes {

void Epochs::on(const PassBegan& event) {
  constexpr std::size_t kMostReadings = 16;
  readings_[event.pass.number] = {event.pass.batches, event.pass.epochs, ++clock_};
  // Not the oldest, since one long pass of training may outlast many of validation.
  if (readings_.size() > kMostReadings)
    readings_.erase(
        std::ranges::min_element(readings_, {}, [](const auto& each) { return each.second.used_at; }));
}

void Epochs::on(const BatchLoaded& event) {
  const auto reading = readings_.find(event.pass.number);
  if (reading == readings_.end()) return;
  fresh_ = reading->first;
  reading->second.used_at = ++clock_;
  ++reading->second.batches;
  if (reading->second.trained > 1) longest_ = std::max(longest_, reading->second.batches);
}

void Epochs::on(const Backward& /*event*/) {
  const auto found = fresh_ ? readings_.find(*fresh_) : readings_.end();
  fresh_.reset();
  // The last batch of an evaluation may be followed by a backward() too, but its others are not.
  if (found == readings_.end() || ++found->second.trained != 2) return;
  const Reading& reading = found->second;
  if (reading.length || begun_ > 0) batches_ = reading.length.value_or(longest_);
  planned_ = reading.planned;
  longest_ = std::max(longest_, reading.batches);
  ++begun_;
}

}  // namespace culprit::probes
