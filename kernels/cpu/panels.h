// The inner loop of our own matrix products. oneDNN's sgemm packs both factors on every call, which costs
// a half to a tenth of its time at the sizes of attention heads, recurrent steps and Winograd tiles.
#pragma once

#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/matrix.h"

namespace culprit::kernels::cpu {

/// A right-hand factor whose rows can be read in whole vectors, also past the last column.
template <class T>
struct Panels {
  const T* data;
  Index down;  ///< From one row to the next.
  Index next;  ///< From one panel of panel_width() columns to the next.
};

template <class T>
Index panel_width();

/// `columns` rounded up to whole vectors.
template <class T>
Index padded_width(Index columns);

/// For a matrix whose rows are contiguous and padded already.
template <class T>
Panels<T> panels_in_place(const T* data, Index down) {
  return {data, down, panel_width<T>()};
}

/// The elements that pack() needs for a matrix.
template <class T>
Index packed_size(Index rows, Index columns) {
  return rows * portable::ceil_div(columns, panel_width<T>()) * panel_width<T>();
}

/// Copies a matrix into `memory`, so that each panel is read from start to end.
template <class T>
Panels<T> pack(const Matrix<const T>& matrix, T* memory);

/// out = alpha * a @ b + beta * addend. The rows of `out` and of the optional `addend` are contiguous.
template <class T>
struct PanelProduct {
  Matrix<T> out;
  Matrix<const T> a;
  Panels<T> b;
  Matrix<const T> addend;
  T alpha = 1, beta = 1;
  Lookahead* lookahead = nullptr;
  /// Whether the rows of each lie beyond the cache, and are to be fetched ahead.
  bool far_a = false, far_out = false;
};

/// On the calling thread. It is fast while `b` fits the second-level cache.
template <class T>
void multiply(const PanelProduct<T>& product);

}  // namespace culprit::kernels::cpu
