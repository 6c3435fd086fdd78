#pragma once

#include "kernels/portable/reduction.h"

namespace culprit::kernels::portable {

/// What Gather and Scatter share. One array, the table, is indexed; the other has the index's shape. They
/// move rows: the innermost elements that one index selects, where those lie together in both arrays.
struct Lookup {
  Lookup(const Array& table, const Array& plain, const Array& index, int axis);

  CULPRIT_BODY Index chosen(Index line, Index j) const {
    return load<Index>(index_data, index_dtype, index_lines.offset(line) + j * index_stride);
  }
  template <class T>
  CULPRIT_BODY T* table_row(Index line, Index index) const {
    return table_lines.address<T>(line) + (index < 0 ? index + size : index) * stride;
  }

  /// Calls f(plain row, table row, index) for the rows from `begin` up to `end` of one line of the indexed
  /// axis, finding its start only once.
  template <class T, class F>
  CULPRIT_BODY void walk(Index line, Index begin, Index end, F f) const {
    T* const plain = plain_lines.address<T>(line);
    T* const table = table_lines.address<T>(line);
    const Index first = index_lines.offset(line);
    const auto each = [&](auto index_at) {
      for (Index j = begin; j < end; ++j) {
        const Index index = index_at(first + j * index_stride);
        f(plain + j * plain_stride, table + (index < 0 ? index + size : index) * stride, index);
      }
    };
    if (index_dtype == DType::Int64)
      return each([&](Index at) { return static_cast<const Index*>(index_data)[at]; });
    each([&](Index at) { return load<Index>(index_data, index_dtype, at); });
  }

  /// Runs a body over `count` tasks of `rows_each` rows, by teams if the rows are long enough.
  template <class Device, class Body>
  void launch(Device& device, Index count, Index rows_each, const Body& body) const {
    if (width >= 8) return device.for_each_row(count, rows_each * (width + 32), body);
    device.for_each(count, rows_each * 32, Alone<Body>{body});
  }

  // Rows are counted with the indexed axis last, and a line is the rows along it.
  View table_lines, plain_lines, index_lines;
  Index rows, width;
  Index length;        ///< Of the indexed axis in the plain array.
  Index size, stride;  ///< Of that axis in the table.
  Index plain_stride, index_stride;
  const void* index_data;
  DType index_dtype;
};

/// Calls `visit` with an integer as large as an element of `dtype`.
template <class Visit>
void with_word(DType dtype, Visit visit) {
  switch (size_of(dtype)) {
    case 1: return visit(std::uint8_t{});
    case 2: return visit(std::uint16_t{});
    case 4: return visit(std::uint32_t{});
    default: return visit(std::uint64_t{});
  }
}

template <class Word>
struct GatherBody {
  Lookup lookup;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    const Index line = row / lookup.length, j = row % lookup.length;
    Word* to = lookup.plain_lines.address<Word>(line) + j * lookup.plain_stride;
    const Word* from = lookup.table_row<Word>(line, lookup.chosen(line, j));
    team.each(lookup.width, [&](Index i) { to[i] = from[i]; });
  }
};

template <class Device>
void run(Device& device, const Gather& kernel) {
  if (kernel.out.numel() == 0) return;
  const Lookup lookup(kernel.in, kernel.out, kernel.index, kernel.axis);
  with_word(kernel.out.dtype,
            [&]<class Word>(Word) { lookup.launch(device, lookup.rows, 1, GatherBody<Word>{lookup}); });
}

struct Replace {
  template <class T>
  CULPRIT_BODY T operator()(T /*old*/, T value) const {
    return value;
  }
};

/// One task takes all the rows that could meet in the table, in order.
template <class T, class Op>
struct ScatterBody {
  Lookup lookup;
  Index skipped;

  template <class Team>
  CULPRIT_BODY void operator()(Index task, Team& team) const {
    if (OneThread<Team> && lookup.width == 1) {
      return lookup.walk<T>(task, 0, lookup.length, [&](const T* from, T* to, Index index) {
        if (index != skipped) *to = Op{}(*to, *from);
      });
    }
    lookup.walk<T>(task, 0, lookup.length, [&](const T* from, T* to, Index index) {
      if (index != skipped) team.each(lookup.width, [&](Index i) { to[i] = Op{}(to[i], from[i]); });
    });
  }
};

/// The place in the table that each row goes to, or -1.
struct FindDestinations {
  Index* destinations;
  Lookup lookup;
  Index skipped;

  CULPRIT_BODY void operator()(Index row) const {
    const Index index = lookup.chosen(row / lookup.length, row % lookup.length);
    destinations[row] = index == skipped ? -1 : index < 0 ? index + lookup.size : index;
  }
};

/// Each line's rows are sorted by destination. The first of those that share one takes them all, in order.
template <class T, class Op>
struct SortedScatterBody {
  Lookup lookup;
  const Index *destinations, *order;

  template <class Team>
  CULPRIT_BODY void operator()(Index first, Team& team) const {
    const Index line = first / lookup.length, start = line * lookup.length, destination = destinations[first];
    if (destination < 0 || (first > start && destinations[first - 1] == destination)) return;
    const T* plain = lookup.plain_lines.address<T>(line);
    accumulate(team, lookup.table_row<T>(line, destination), lookup.width, [&](auto step) {
      for (Index next = first; next < start + lookup.length && destinations[next] == destination; ++next) {
        const T* from = plain + order[next] * lookup.plain_stride;
        step(lookup.width, [&](T total, Index i) { return Op{}(total, from[i]); });
      }
    });
  }
};

/// For few long lines, such as the one of an embedding's gradient, which would leave a GPU idle.
template <class T, class Op, class Device>
void scatter_sorted(Device& device, const Lookup& lookup, Index skipped) {
  Staging staging(device.backend());
  const Index rows = lookup.rows;
  Index *destinations = staging.scratch<Index>(3 * rows), *sorted = destinations + rows,
        *order = sorted + rows;
  device.for_each(rows, 16, FindDestinations{destinations, lookup, skipped});
  const Dims shape{rows / lookup.length, lookup.length};
  device.backend().launch(
      Sort{array_of(sorted, shape), array_of(order, shape), array_of(destinations, shape), 1});
  spread_rows(device, rows, lookup.width, lookup.width + 32, SortedScatterBody<T, Op>{lookup, sorted, order});
}

template <class Device>
void run(Device& device, const Scatter& kernel) {
  if (kernel.source.numel() == 0) return;
  const auto scatter = [&]<class T, class Op>(T, Op, const Array& out, const Array& source) {
    const Lookup lookup(out, source, kernel.index, kernel.axis);
    const Index skipped = kernel.skipped.value_or(std::numeric_limits<Index>::max());
    const Index lines = lookup.rows / lookup.length;
    if constexpr (ManyThreads<Device>) {
      if (lookup.length >= 128 && lines * least<Index>(lookup.width, 256) < kBusyThreads / 8)
        return scatter_sorted<T, Op>(device, lookup, skipped);
    }
    lookup.launch(device, lines, lookup.length, ScatterBody<T, Op>{lookup, skipped});
  };
  if (kernel.op == ScatterOp::Assign) {
    return with_word(kernel.out.dtype,
                     [&](auto word) { scatter(word, Replace{}, kernel.out, kernel.source); });
  }
  with_number_type(kernel.out.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const bool fits = kernel.out.dtype == kDType<T>;
    const Array out = fits ? kernel.out : staging.input_output(kernel.out, kDType<T>);
    const Array source = fits ? kernel.source : staging.input(kernel.source, kDType<T>);
    constexpr ReduceOp kFolds[] = {ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min};
    with_fold(kFolds[static_cast<int>(kernel.op) - static_cast<int>(ScatterOp::Add)],
              [&](auto op) { scatter(T{}, op, out, source); });
    staging.finish();
  });
}

/// The order of Sort: NaN comes after every number.
template <class T>
CULPRIT_BODY bool sorts_before(T a, T b) {
  return (a == a) & !(a >= b);
}

template <class T>
struct SearchBody {
  Index* out;
  const T *sorted, *values;
  Index length, searches;
  bool right;

  CULPRIT_BODY void operator()(Index i) const {
    const T* line = sorted + i / searches * length;
    const T value = values[i];
    Index low = 0;
    for (Index left = length; left > 0;
         left /= 2) {  // With no branch on the values, which none could predict.
      const T middle = line[low + left / 2];
      const bool passes = right ? !sorts_before(value, middle) : sorts_before(middle, value);
      low += passes * (left - left / 2);
    }
    out[i] = low;
  }
};

template <class Device>
void run(Device& device, const SearchSorted& kernel) {
  with_number_type(std::max(kernel.sorted.dtype, kernel.values.dtype), [&]<class T>(T) {
    Staging staging(device.backend());
    device.for_each(kernel.out.numel(), 64,
                    SearchBody<T>{staging.write<Index>(kernel.out), staging.read<T>(kernel.sorted),
                                  staging.read<T>(kernel.values), kernel.sorted.shape[1],
                                  kernel.values.shape[1], kernel.right});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
