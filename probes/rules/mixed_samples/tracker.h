// Follows the samples of a batch through the ops of a forward pass. It loses them at an op that it does not
// know, and at one that combines them.
#pragma once

#include <unordered_map>

#include "probes/rules/mixed_samples/layout.h"

namespace culprit::probes::mixed_samples {

/// Why an axis is taken for that of the samples, weakest first.
enum class Source : std::uint8_t {
  Guess,          ///< It comes first in a tensor somewhere in the model.
  Input,          ///< It comes first in a model's input, or a layer took it for the batch.
  OrderedLoader,  ///< A loader made it, perhaps of the steps of one series.
  Loader,
};

struct Reshape {
  CallSite site;
  Shape from, to;
};

struct Track {
  Layout layout;
  Source source = Source::Guess;
  std::int64_t origin = 0;     ///< The same for all that comes from one guess, and 0 for any loader's batch.
  std::int64_t positions = 1;  ///< How many rows each sample had at the last layer.
  bool is_table = false;       ///< It has an entry for each pair of samples,
  bool is_normalised = false;  ///< which a softmax has turned into weights.
  bool is_reduced = false;     ///< An axis has been reduced since the last layer.
  std::shared_ptr<const Reshape> reshape;  ///< The last that merged the samples with another axis.
};

/// An operand that holds samples.
struct Input {
  std::size_t place;
  const TensorInfo* tensor;
  Track track;
  Placement at;

  int rank() const { return rank_of(*tensor); }
  /// Whether the call's `dim` names the samples' axis.
  bool is_named_by(const OpCall& call) const;
};

/// The axis along which an RNN runs.
int time_axis(const OpCall& call);

class Tracker {
 public:
  /// Without a loader, either the first axis of the data has the samples, or the layers are right about them.
  enum class Belief : std::uint8_t { InData, InLayers };

  Tracker(const History& history, Belief belief) : history_(history), belief_(belief) {}

  void start(const TensorInfo& tensor, int axis, Source source);
  std::vector<Input> inputs_of(const OpCall& call);
  /// False if it has combined the elements of a scrambled input.
  bool follow(const OpCall& call, const std::vector<Input>& inputs);
  void clear() { tracks_.clear(); }

 private:
  void keep(const TensorInfo& tensor, Track track) {
    tracks_[tensor.storage] = {std::move(track), history_.now()};
  }
  const Track* track_of(const TensorInfo& tensor);
  void guess(const OpCall& call, const TensorInfo& operand);
  void follow_reshape(const OpCall& call, const Input& input);
  bool follow_scrambled(const OpCall& call, const Input& input);
  void follow_recurrence(const OpCall& call, const std::vector<Input>& inputs);

  const History& history_;
  Belief belief_;
  /// By storage, with the time of their making.
  std::unordered_map<Handle, std::pair<Track, WriteId>> tracks_;
  std::int64_t guesses_ = 0;
};

}  // namespace culprit::probes::mixed_samples
