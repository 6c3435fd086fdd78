// Where the samples of a batch lie in a tensor. It is kept for the storage, so that views need no following.
#pragma once

#include "probes/core/history.h"

namespace culprit::probes::mixed_samples {

inline int rank_of(const TensorInfo& tensor) { return static_cast<int>(tensor.shape.size()); }

/// The element at offset `i` of a storage belongs to sample `i / stride % count`.
struct Layout {
  std::int64_t stride = 0, count = 0;
};

/// How one view of that storage meets the samples.
struct Placement {
  /// Index `i` of this axis belongs to sample `i / inner % count`, as after `view(batch * heads, ...)`.
  int axis = -1;
  std::int64_t inner = 1, count = 0;
  /// Or no axis does, as after a `view` where a `permute` was meant: a bit for each that has a part of them.
  std::uint32_t scrambled_axes = 0;

  /// Whether the axis holds the samples and nothing else.
  bool is_plain_in(const TensorInfo& tensor) const { return axis >= 0 && tensor.shape[axis] == count; }
};

/// Unset for a view of one sample or none, and for one that splits the batch into groups.
std::optional<Placement> placement_in(const TensorInfo& view, Layout layout);

/// Of a new tensor.
Layout layout_of(const TensorInfo& tensor, int axis, const Placement& placement);

/// Of a copy that has the elements of a view in row-major order.
Layout row_major_layout(const TensorInfo& view, const Placement& placement);

}  // namespace culprit::probes::mixed_samples
