// Remembers the last batches that DataLoaders yielded, to turn a place in a tensor into a sample of the data
// set.
#pragma once

#include <memory>

#include "history.h"
#include "incident.h"

namespace culprit::adapter {

struct Batch {
  Moment begin = 0, end = 0;          ///< Of its events in the history.
  std::vector<std::int64_t> samples;  ///< The data set's index of each row. Empty if unknown.
  std::vector<NamedTensor> tensors;   ///< Only those of integers, unless a repro is wanted.
};

struct Sample {
  std::int64_t index = 0;
  std::optional<std::vector<std::int64_t>> position;

  void add_to(Incident& incident) const;
};

namespace batches {

/// Records the tensors in the history, and returns what is remembered of them.
std::shared_ptr<const Batch> note(const std::vector<NamedTensor>& tensors, std::vector<std::int64_t> samples,
                                  const Site& site);

/// Null if the event is no DataLoader's, or the batch is forgotten.
std::shared_ptr<const Batch> of(const Event* event);

/// The batch that a storage's values came from.
std::shared_ptr<const Batch> behind(StorageId storage, Moment before);

/// The sample at an element of a tensor whose first axis is the batch's.
std::optional<Sample> sample_at(const Batch& batch, c10::IntArrayRef shape, std::int64_t flat);

}  // namespace batches
}  // namespace culprit::adapter
