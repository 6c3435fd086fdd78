// The earlier line that gave a refused op's operands their shape.
#pragma once

#include "probes/rules/invalid_op/evidence.h"

namespace culprit::probes::invalid_op {

/// Its questions give null, or nothing, where the history shows no such thing.
class Origins {
 public:
  Origins(const History& history, const OpRefused& event);

  /// The latest batch, if it is shorter than the one before it.
  const Write* short_batch() const { return full_batch_ != nullptr ? batch_ : nullptr; }
  /// Whether the running layer has taken an input before.
  bool has_fitted() const;
  /// For a layer that expects `size` channels or features.
  std::optional<Layout> layout_for(std::int64_t size) const;

  struct FixedBatch {
    const Write* write;
    std::int64_t size;
  };
  /// A reshape or a new tensor that has the size of earlier batches.
  std::optional<FixedBatch> fixed_batch() const;
  /// A reshape or a join that has spread samples of `size` features over another number of rows.
  const Write* cut_samples(std::int64_t size) const;
  /// The reshape that lost the batch's axis, if that is why the op's operands do not fit.
  const Write* lost_batch() const;
  /// One that has dropped more axes than ever before, since the refused line last got through.
  const Write* greedy_squeeze() const;
  /// Whether that reshape was given what a recurrent layer returned.
  bool reshapes_states(const Write& view) const;

 private:
  const Write* reshape_to_old_batch() const;
  /// The latest reshape of this step that matches, changes the first axis, and leads to the op.
  const Write* find_reshape(Traits kinds, const History::Test& matches) const;
  bool feeds_op(const Write& write) const;

  const History& history_;
  const OpRefused& event_;
  const Write *batch_, *full_batch_ = nullptr;
};

}  // namespace culprit::probes::invalid_op
