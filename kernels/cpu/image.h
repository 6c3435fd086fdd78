#pragma once

#include "kernels/array.h"
#include "kernels/cpu/matrix.h"

namespace culprit::kernels::cpu {

/// A batch of planar Float32 images, dense and channels-last. Rows are counted through the whole batch.
struct Image {
  explicit Image(const Array& array)
      : data(static_cast<float*>(array.data)),
        channels(array.shape[1]),
        height(array.shape[2]),
        width(array.shape[3]) {}

  Index offset(Index row, Index column) const { return (row * width + column) * channels; }
  Matrix<float> rows(Index first, Index last) const {
    return {data + offset(first, 0), last - first, offset(1, 0), offset(1, 0)};
  }

  float* data;
  Index channels, height, width;
};

}  // namespace culprit::kernels::cpu
