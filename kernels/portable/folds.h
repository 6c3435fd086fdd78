// Folding a long run of elements, or the columns of a matrix. Both go in two stages, whose split depends on
// the shape and the kind of device alone, so the result is the same for any number of threads.
#pragma once

#include "kernels/portable/formulas.h"
#include "kernels/portable/packet.h"
#include "kernels/portable/staging.h"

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

  template <class Team>
  CULPRIT_BODY void operator()(Index i, Team& team) const {
    const T* column = partials + i / width * count * width + i % width;
    const Wide<T> total = team.fold(
        count, Op::template kIdentity<Wide<T>>, [&](Index n) { return Wide<T>(column[n * width]); }, Op{});
    if (team.leads()) divisor == 1 ? out.set(i, total) : out.set(i, total / divisor);
  }

  template <class Device>
  void launch(Device& device, Index results) const {
    if constexpr (ManyThreads<Device>) {
      if (count >= 32) return device.for_each_row(results, 4 * count, *this);
    }
    device.for_each(results, 8 + count, Alone<FinishFold>{*this});
  }
};

/// An element of a matrix, as a term of a fold or a body of Columns sees it.
struct Cell {
  Index element;  ///< Its row-major index.
  Index line;     ///< Its run, or its row if the rows were not joined.
  Index column;   ///< Its place in that line, as in arrays from Columns::tiled().

  CULPRIT_BODY Cell operator+(Index i) const { return {element + i, line, column + i}; }
};

template <class T, class Op, class Term>
struct FoldRuns {
  T* partials;
  Term term;
  Index length, pieces, piece_length;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    const Index run = task / pieces, skipped = task % pieces * piece_length;
    const Cell first{run * length + skipped, run, skipped};
    const T total = team.fold(
        least(piece_length, length - skipped), Op::template kIdentity<T>,
        [&](Index i) { return term(first + i); }, Op{});
    if (team.leads()) partials[task] = total;
  }
};

/// Both stages in one launch where a run is a single piece, since a GPU pays for each launch.
template <class T, class Op, class Term>
struct FoldAndFinishRuns {
  FoldRuns<T, Op, Term> fold;
  FinishFold<T, Op> finish;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    fold(task, team);
    Solo leader;
    if (fold.pieces == 1 && team.leads()) finish(task, leader);
  }
};

/// out[r] = the fold of term over the r-th run of `length` elements, over `divisor`.
template <class T, class Op, class Device, class Term>
void fold_runs(Device& device, const Array& out, Index length, Term term, double divisor) {
  Staging staging(device.backend());
  const Index runs = out.numel(), piece_length = greatest<Index>(4096, length / 4096);
  const Index pieces = greatest<Index>(1, ceil_div(length, piece_length));
  T* partials = staging.scratch<T>(runs * pieces);
  const FoldRuns<T, Op, Term> fold{partials, term, length, pieces, piece_length};
  const FinishFold<T, Op> finish{out, partials, pieces, 1, divisor};
  if constexpr (ManyThreads<Device>) {
    device.for_each_row(runs * pieces, least(length, piece_length),
                        FoldAndFinishRuns<T, Op, Term>{fold, finish});
    if (pieces == 1) return;
  } else {
    device.for_each_row(runs * pieces, least(length, piece_length), fold);
  }
  finish.launch(device, runs);
}

/// Splits row-major matrices into tasks that a team walks line by line, each member keeping to its columns.
/// A line is several rows joined where one would be too short to share. A task is a band of lines, cut
/// into strips where they are long.
struct Columns {
  static constexpr Index kStrip = 1024;

  template <class Device>
  Columns(const Device& /*device*/, Index matrices, Index rows, Index width, bool join_rows = true)
      : Columns(matrices, rows, width, join_rows) {
    split(greatest(bands, pieces_for<Device>(matrices * pitch, lines(), 16)));
  }

  /// Calls body(task, team) for each task.
  template <class Device, class Body>
  void launch(Device& device, const Body& body) const {
    const Index strip = least(pitch, kStrip);
    spread_rows(device, matrices * bands * strips, strip, band_lines * strip, body);
  }

  /// A vector [width] repeated to the length of a line.
  template <class T>
  const T* tiled(Staging& staging, const Array& vector) const {
    return staging.read<T>(broadcast(vector, {pitch / width, width}));
  }

  /// Calls f(count, first cell) for each line of a task.
  template <class F>
  CULPRIT_BODY void each_line(Index task, F f) const {
    const Index left = task % strips * kStrip, band = task / strips % bands, matrix = task / strips / bands;
    const Index count = strip_width(task);
    for (Index line = band * band_lines; line < (band + 1) * band_lines; ++line) {
      const Index start = line * pitch + left;
      f(least(count, size - start), Cell{matrix * size + start, line, left});
    }
  }
  /// Calls f(cell) for each element of a task.
  template <class Team, class F>
  CULPRIT_BODY void each(Index task, Team& team, F f) const {
    each_line(task, [&](Index count, Cell first) { team.each(count, [&](Index i) { f(first + i); }); });
  }
  CULPRIT_BODY Index strip_width(Index task) const { return least(kStrip, pitch - task % strips * kStrip); }

  Index matrices, size, width;
  Index pitch;  ///< The length of a line.
  Index band_lines, bands, strips;

 private:
  Columns(Index matrices, Index rows, Index width, bool join_rows);
  Index lines() const { return ceil_div(size, pitch); }
  void split(Index most_bands);
};

template <class T, class Op, class Term>
struct FoldColumns {
  T* partials;
  Term term;
  Columns columns;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    T* totals = partials + task / columns.strips * columns.pitch + task % columns.strips * Columns::kStrip;
    const Index n = columns.strip_width(task);
    team.each(n, [&](Index i) { totals[i] = Op::template kIdentity<T>; });
    accumulate(team, totals, n, [&](auto step) {
      columns.each_line(task, [&](Index count, Cell first) {
        step(count, [&](T total, Index i) { return Op{}(total, term(first + i)); });
      });
    });
  }
};

/// out[m, c] = the fold of term over column c of matrix m, over `divisor`.
template <class T, class Op, class Device, class Term>
void fold_columns(Device& device, const Array& out, const Columns& columns, Term term, double divisor = 1) {
  if (out.numel() == 0) return;
  Staging staging(device.backend());
  T* partials = staging.scratch<T>(columns.matrices * columns.bands * columns.pitch);
  columns.launch(device, FoldColumns<T, Op, Term>{partials, term, columns});
  const Index count = columns.bands * columns.pitch / columns.width;
  FinishFold<T, Op>{out, partials, count, columns.width, divisor}.launch(device, out.numel());
}

template <class Stored>
struct Elements {
  const Stored* values;
  CULPRIT_BODY Widened<Stored> operator()(Cell cell) const { return widen(values[cell.element]); }
};

}  // namespace culprit::kernels::portable
