// Remembers the last batches, to turn a place in a tensor into a sample of the data set. A batch is what a
// DataLoader yields, or what `data[rows]` takes from a larger tensor.
#pragma once

#include <deque>
#include <list>

#include "call.h"
#include "probes/core/events.h"

namespace culprit::probes::adapter {

struct Batch {
  struct Part {
    std::string name;
    WriteId write;
    WeakTensor tensor;
    at::Tensor held;  ///< Only if it is integers on the host, or a repro is wanted.
  };

  CallSite site;
  std::vector<std::int64_t> samples;  ///< The data set's index of each row. Empty if unknown.
  std::vector<Part> parts;
  Handle dataset = nullptr;         ///< A DataLoader's,
  std::optional<WeakTensor> whole;  ///< or the tensor that was indexed.
  std::int64_t loader = 0;          ///< The number of the DataLoader's iterator.

  std::vector<NamedTensor> held() const;
};

/// Rows of a larger tensor, as in `data[start:end]`.
struct Slice {
  WeakTensor whole;
  std::int64_t first_row = 0;
};

class Batches {
 public:
  explicit Batches(TorchHost& host) : host_(host) {}

  /// Its number is that of the DataLoader's iterator.
  void note_pass(const DataPass& pass);
  /// Null if it is forgotten.
  const DataPass* pass(std::int64_t number);
  const Batch& note_loaded(const std::vector<NamedTensor>& tensors, std::vector<std::int64_t> samples,
                           Handle dataset, std::int64_t loader, const CallSite& site);
  /// Remembers the result of a finished call, if that has taken rows of a data set.
  void note_indexed(const Call& call);

  /// Null if the write is no batch's, or the batch is forgotten.
  const Batch* of(const Write* write) const;
  /// The write of the latest batch that some values came from.
  const Write* behind(WriteId values) const;

  const std::deque<Batch>& recent() const { return recent_; }
  /// The site of the latest batch, if a library's loop fetched it.
  std::optional<CallSite> last_driven() const;

  /// False for numbers that were only looked up in a table, such as a noise schedule.
  bool holds_samples(const Batch& batch) const;

  /// The sample at an element of a tensor whose first axis is the batch's.
  static std::optional<Datum> sample_at(const Batch& batch, c10::IntArrayRef shape, std::int64_t flat);
  /// An element of the batch's own tensor, with its value and, where that can be found, its whole column.
  std::optional<Datum> datum_at(const Batch& batch, const at::Tensor& part, std::int64_t flat) const;
  /// Unset if it is no slice.
  static std::optional<Slice> slice_of(const at::Tensor& tensor);
  Datum datum_in(const Slice& slice, const Shape& place, double value, const CallSite& site) const;
  /// The tensor of one of the batch's writes, if it is still there and can be read.
  at::Tensor part_for(const Batch& batch, WriteId write) const;

 private:
  const Batch& remember(Batch batch, const std::vector<NamedTensor>& tensors);

  TorchHost& host_;
  std::deque<Batch> recent_;
  std::list<DataPass> passes_;  ///< The last to be used comes first.
};

}  // namespace culprit::probes::adapter
