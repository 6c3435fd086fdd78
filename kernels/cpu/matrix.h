#pragma once

#include "kernels/portable/body.h"

namespace culprit::kernels::cpu {

using portable::Index;

template <class T>
struct Matrix {
  T* data = nullptr;
  Index rows = 0, columns = 0;
  Index down = 0, across = 1;  ///< Strides.

  T* row(Index index) const { return data + index * down; }
  Matrix transposed() const { return {data, columns, rows, across, down}; }
  /// As much of the block as there is.
  Matrix block(Index top, Index height, Index left, Index width) const {
    return {data ? data + top * down + left * across : nullptr, portable::least(height, rows - top),
            portable::least(width, columns - left), down, across};
  }
  operator Matrix<const T>() const { return {data, rows, columns, down, across}; }
};

/// Copies between any strides, on the calling thread. It is fast where each side has a stride of 1.
template <class T>
void copy_matrix(const Matrix<T>& to, const Matrix<const T>& from);

}  // namespace culprit::kernels::cpu
