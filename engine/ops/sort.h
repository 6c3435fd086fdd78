#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::engine::ops {

/// Elements, and the positions along an axis that they were taken from.
struct Picked {
  Tensor values, indices;
};

/// The first `count` in order along an axis, or all of them. Differentiable.
Picked sorted(const Tensor& input, int axis, bool descending, std::optional<std::int64_t> count = {});

/// For each of `values`, how many of the last axis of `sequence` are less, or with `right` not greater.
Tensor search_sorted(const Tensor& sequence, const Tensor& values, bool right);

}  // namespace culprit::engine::ops
