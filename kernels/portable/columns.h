// Sums and maps over a row-major matrix whose columns each have values of their own, as channels do.
#pragma once

#include "kernels/portable/folds.h"

namespace culprit::kernels::portable {

template <class T, class Term>
struct MapColumns {
  T* out;
  Term term;
  Columns columns;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    columns.each(task, team, [&](Cell cell) { out[cell.element] = term(cell); });
  }
};

/// A thread takes one packet from each of a few bands of rows, and so loads its column's values once for all.
template <class Stored, class Term>
struct MapPacketColumns {
  static constexpr int kBands = 4;
  Stored* out;
  Term term;
  Index rows, width;

  CULPRIT_BODY void operator()(Index item) const {
    Cell cells[kBands];
    Stored results[kBands];
    CULPRIT_UNROLL
    for (int band = 0; band < kBands; ++band) {
      // Repeating the last row needs no branch, so the loads can all start at once.
      const Index line = least(item / width + band * ceil_div(rows, kBands), rows - 1), column = item % width;
      cells[band] = {line * width + column, line, column};
      results[band] = cast<Stored>(term(cells[band]));
    }
    CULPRIT_UNROLL
    for (int band = 0; band < kBands; ++band) out[cells[band].element] = results[band];
  }
};

struct NoSequel {
  CULPRIT_BODY void operator()(Index /*column*/) const {}
};

template <class Sequel>
struct FinishColumn {
  View out;
  float divisor;
  Sequel sequel;

  CULPRIT_BODY void operator()(Index column, float total) const {
    out.set(column, total / divisor);
    sequel(column);
  }
};

/// The work of one kernel on such matrices. `Stored` comes from with_packets(), and a Cell counts those.
template <class Stored, class Device>
class ColumnWork : public Staging {
 public:
  using Value = Widened<Stored>;
  static constexpr bool kPackets = Unpacked<Stored>::kCount > 1;

  /// A term that looks at Cell::line needs `join_rows` to be false.
  ColumnWork(Device& device, Index rows, Index width, bool join_rows = true)
      : Staging(device.backend()),
        device_(device),
        rows_(rows),
        width_(width),
        columns_(device, 1, rows, width, join_rows && !kPackets) {}

  /// A vector [width], for a term to index by Cell::column.
  const Value* by_column(const Array& vector) { return columns_.tiled<Value>(*this, vector); }
  template <class T>
  const Value* by_column(const T* values) {
    return by_column(array_of(values, {width_}));
  }

  /// out[c] = the sum of term over column c, over `divisor`. Then it calls sequel(c).
  template <class Term, class Sequel = NoSequel>
  void sum(const Array& out, Term term, double divisor = 1, Sequel sequel = {}) {
    if constexpr (kPackets) {
      if (width_ == 0) return;
      device_.sum_columns(rows_, width_ / kPacket, term,
                          FinishColumn<Sequel>{out, static_cast<float>(divisor), sequel});
    } else {
      fold_columns<Value, Plus>(device_, out, columns_, term, divisor);
      if constexpr (!std::is_same_v<Sequel, NoSequel>) device_.for_each(width_, 32, sequel);
    }
  }

  /// Sets each element of `out` to its term.
  template <class Term>
  void map(const Array& out, Term term) {
    if constexpr (kPackets) {
      using Body = MapPacketColumns<Stored, Term>;
      const Index width = width_ / kPacket;
      device_.for_each(ceil_div(rows_, Body::kBands) * width, 256,
                       Body{write<Stored>(out), term, rows_, width});
    } else {
      columns_.launch(device_, MapColumns<Stored, Term>{write<Stored>(out), term, columns_});
    }
  }

 private:
  Device& device_;
  Index rows_, width_;
  Columns columns_;
};

}  // namespace culprit::kernels::portable
