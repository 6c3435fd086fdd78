// Indices have any integer dtype. They are trusted to be in [-size, size), and negative ones count from
// the end.
#pragma once

#include <optional>

#include "kernels/array.h"

namespace culprit::kernels {

/// out[i, j, k] = in[i, index[i, j, k], k], for axis 1. Ranks are equal, and `index` broadcasts to out's
/// shape. Off the axis `in` is at least as large as `out`. `in` and `out` have one dtype.
///
/// An index of size 1 on the other axes selects whole rows, at memcpy speed: an embedding is
/// out [n, width], in [rows, width], index [n, 1], axis 0.
struct Gather {
  Array out, in, index;
  int axis = 0;
};

enum class ScatterOp : std::uint8_t { Assign, Add, Mul, Max, Min };

/// out[i, index[i, j, k], k] op= source[i, j, k], for axis 1, in order of j, so the last Assign wins and
/// sums repeat exactly. Ranks are equal, and `index` broadcasts to source's shape (give a constant source
/// strides of 0). `source` and `out` have one dtype. With Add on zeros it is Gather's gradient.
struct Scatter {
  ScatterOp op = ScatterOp::Assign;
  Array out, source, index;
  int axis = 0;
  std::optional<std::int64_t> skipped;  ///< An index that writes nothing: an embedding's padding_idx.
};

/// out[b] = the sum of weights[i] * table[index[i]], for i from starts[b] up to starts[b + 1]. `out` and
/// `table` are matrices of one floating dtype, and the others vectors. No index is negative.
struct SumRows {
  Array out, table, index, starts;
  Array weights;                        ///< Optional.
  std::optional<std::int64_t> skipped;  ///< An index that adds nothing.
};

/// The row-major indices of in's non-zero elements, ascending. `out` is Int64 [count], where the count
/// comes from a Reduce with CountNonzero.
struct Nonzero {
  Array out, in;
};

/// For each of `values` [rows, m], how many of its row of `sorted` [rows, n] are less than it, or with
/// `right` not greater. `out` is an integer array [rows, m].
struct SearchSorted {
  Array out, sorted, values;
  bool right = false;
};

}  // namespace culprit::kernels
