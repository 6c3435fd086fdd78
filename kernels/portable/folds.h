// Folding a long run of elements, or the columns of a matrix. Both go in two stages, whose split depends on
// the shape alone, so the result is the same for any number of threads.
#pragma once

#include "kernels/portable/formulas.h"
#include "kernels/portable/staging.h"
#include "kernels/portable/view.h"

namespace culprit::kernels::portable {

struct Plus {
  template <class T>
  static constexpr T kIdentity = 0;
  template <class T>
  CULPRIT_BODY T operator()(T a, T b) const {
    return Ring<T>(a) + b;
  }
};

struct Times {
  template <class T>
  static constexpr T kIdentity = 1;
  template <class T>
  CULPRIT_BODY T operator()(T a, T b) const {
    return Ring<T>(a) * b;
  }
};

struct Larger {
  template <class T>
  static constexpr T kIdentity = std::is_integral_v<T> ? std::numeric_limits<T>::lowest() : -kInfinity<T>;
  template <class T>
  CULPRIT_BODY T operator()(T a, T b) const {
    return math::maximum(a, b);
  }
};

struct Smaller {
  template <class T>
  static constexpr T kIdentity = std::is_integral_v<T> ? std::numeric_limits<T>::max() : kInfinity<T>;
  template <class T>
  CULPRIT_BODY T operator()(T a, T b) const {
    return math::minimum(a, b);
  }
};

/// The type for a fold's second stage and for running totals.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, T, double>;

/// The second stage: folds partials [matrices, count, width] along their middle axis.
template <class T, class Op>
struct FinishFold {
  View out;
  const T* partials;
  Index count, width;
  double divisor;

  CULPRIT_BODY void operator()(Index i) const {
    const T* column = partials + i / width * count * width + i % width;
    Wide<T> total = Op::template kIdentity<Wide<T>>;
    for (Index n = 0; n < count; ++n) total = Op{}(total, Wide<T>(column[n * width]));
    divisor == 1 ? out.set(i, total) : out.set(i, total / divisor);
  }
};

/// An element of a matrix, as a term of a fold or a body of Columns sees it.
struct Cell {
  Index element;  ///< Its row-major index.
  Index line;     ///< Its row, if the rows were not joined.
  Index column;   ///< Its place in a line, for arrays from Columns::tiled().
};

template <class T, class Op, class Term>
struct FoldRuns {
  T* partials;
  Term term;
  Index length, pieces, piece_length;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    const Index skipped = task % pieces * piece_length, first = task / pieces * length + skipped;
    const T total = team.fold(
        least(piece_length, length - skipped), Op::template kIdentity<T>,
        [&](Index i) {
          return term(Cell{first + i, 0, 0});
        },
        Op{});
    if (team.leads()) partials[task] = total;
  }
};

/// out[r] = the fold of term over the r-th run of `length` elements, over `divisor`.
template <class T, class Op, class Device, class Term>
void fold_runs(Device& device, const Array& out, Index length, Term term, double divisor) {
  Staging staging(device.backend());
  const Index runs = out.numel(), piece_length = greatest<Index>(4096, length / 4096);
  const Index pieces = greatest<Index>(1, ceil_div(length, piece_length));
  T* partials = staging.scratch<T>(runs * pieces);
  device.for_each_row(runs * pieces, least(length, piece_length),
                      FoldRuns<T, Op, Term>{partials, term, length, pieces, piece_length});
  device.for_each(runs, 8 + pieces, FinishFold<T, Op>{out, partials, pieces, 1, divisor});
}

/// Splits row-major matrices into tasks that a team walks line by line, each member keeping to its columns.
/// A line is several rows joined where one would be too short to share. A task is a band of lines, cut
/// into strips where they are long.
struct Columns {
  static constexpr Index kStrip = 1024;

  Columns(Index matrices, Index rows, Index width, bool join_rows = true);

  Index tasks() const { return matrices * bands * strips; }
  Index task_size() const { return band_lines * least(pitch, kStrip); }

  /// A vector [width] repeated to the length of a line.
  template <class T>
  const T* tiled(Staging& staging, const Array& vector) const {
    return staging.read<T>(broadcast(vector, {pitch / width, width}));
  }

  /// Calls f(cell) for each element of a task.
  template <class Team, class F>
  CULPRIT_BODY void each(Index task, Team& team, F f) const {
    const Index left = task % strips * kStrip, band = task / strips % bands, matrix = task / strips / bands;
    for (Index line = band * band_lines; line < (band + 1) * band_lines; ++line) {
      const Index start = line * pitch + left, first = matrix * size + start;
      team.each(least(strip_width(task), size - start), [&](Index i) { f(Cell{first + i, line, left + i}); });
    }
  }
  CULPRIT_BODY Index strip_width(Index task) const { return least(kStrip, pitch - task % strips * kStrip); }

  Index matrices, size, width;
  Index pitch;  ///< The length of a line.
  Index band_lines, bands, strips;
};

template <class T, class Op, class Term>
struct FoldColumns {
  T* partials;
  Term term;
  Columns columns;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    T* totals = partials + task / columns.strips * columns.pitch;
    T* own = totals + task % columns.strips * Columns::kStrip;
    team.each(columns.strip_width(task), [&](Index i) { own[i] = Op::template kIdentity<T>; });
    columns.each(task, team, [&](Cell cell) { totals[cell.column] = Op{}(totals[cell.column], term(cell)); });
  }
};

/// out[m, c] = the fold of term over column c of matrix m, over `divisor`.
template <class T, class Op, class Device, class Term>
void fold_columns(Device& device, const Array& out, const Columns& columns, Term term, double divisor = 1) {
  if (out.numel() == 0) return;
  Staging staging(device.backend());
  T* partials = staging.scratch<T>(columns.matrices * columns.bands * columns.pitch);
  device.for_each_row(columns.tasks(), columns.task_size(),
                      FoldColumns<T, Op, Term>{partials, term, columns});
  const Index count = columns.bands * columns.pitch / columns.width;
  device.for_each(out.numel(), 8 + count, FinishFold<T, Op>{out, partials, count, columns.width, divisor});
}

template <class T>
struct Elements {
  const T* values;
  CULPRIT_BODY T operator()(Cell cell) const { return values[cell.element]; }
};

}  // namespace culprit::kernels::portable
