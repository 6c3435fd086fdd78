#include "kernels/portable/indexing.h"

#include "kernels/cpu/blocks.h"
#include "kernels/cpu/device.h"
#include "kernels/portable/sum_rows.h"

namespace culprit::kernels::cpu {
namespace {

/// Indices that go up or down by one.
struct IndexRun {
  Index first, length, step;
};

std::vector<Index> places_of_first_line(const portable::Lookup& lookup) {
  std::vector<Index> places(lookup.length);
  for (Index j = 0; j < lookup.length; ++j) {
    const Index given = lookup.chosen(0, j);
    places[j] = given < 0 ? given + lookup.size : given;
  }
  return places;
}

std::vector<IndexRun> runs_in(const std::vector<Index>& places) {
  std::vector<IndexRun> runs;
  for (const Index index : places) {
    if (!runs.empty()) {
      IndexRun& run = runs.back();
      if (run.length == 1 && index == run.first - 1) run.step = -1;
      if (index == run.first + run.length * run.step) {
        ++run.length;
        continue;
      }
    }
    runs.push_back({index, 1, 1});
  }
  return runs;
}

/// Whether many lines of single floats share their indices.
bool lines_share_indices(const Gather& gather, const portable::Lookup& lookup) {
  return gather.out.dtype == DType::Float32 && lookup.width == 1 &&
         gather.index.numel() == gather.index.shape[gather.axis] && lookup.rows >= 16 * lookup.length;
}

/// Takes very short lines, such as the margins of padded rows, as one copy for each index.
bool gather_by_slices(Device& device, const Gather& gather, const portable::Lookup& lookup) {
  if (lookup.length > 4 || lookup.rows < 128 * lookup.length) return false;
  for (Index j = 0; j < lookup.length; ++j) {
    const Array to = narrowed(gather.out, gather.axis, j, 1);
    run(device,
        Copy{to, {lookup.table_row<float>(0, lookup.chosen(0, j)), to.dtype, to.shape, gather.in.strides}});
  }
  return true;
}

/// Takes contiguous lines. Where those are a few long runs, as in a reflection, it copies whole vectors.
bool gather_by_lines(const portable::Lookup& lookup) {
  if (lookup.stride != 1 || lookup.plain_stride != 1) return false;
  const std::vector<Index> places = places_of_first_line(lookup);
  const std::vector<IndexRun> runs = runs_in(places);
  const bool has_long_runs = 8 * std::ssize(runs) <= lookup.length;
  parallel_for(lookup.rows / lookup.length, lookup.length, [&](Index first, Index last) {
    vectorized([&](auto) {
      for (Index line = first; line < last; ++line) {
        float* to = lookup.plain_lines.address<float>(line);
        const float* table = lookup.table_lines.address<float>(line);
        if (!has_long_runs) {
          std::ranges::transform(places, to, [table](Index place) { return table[place]; });
          continue;
        }
        for (const IndexRun& run : runs) {
          const float* from = table + run.first;
          if (run.step > 0) {
            Lanes().each(run.length, [&](Index i) { to[i] = from[i]; });
          } else {
            Lanes().each(run.length, [&](Index i) { to[i] = from[-i]; });
          }
          to += run.length;
        }
      }
    });
  });
  return true;
}

/// Lookup::walk() over all lines, since finding each row's place afresh can cost more than moving it.
template <class Word, class F>
void each_row(const portable::Lookup& lookup, F f) {
  parallel_for(lookup.rows, 4 + lookup.width, [&](Index first, Index last) {
    const portable::Lookup own = lookup;  // Which no store can alias.
    for (Index line = first / own.length; line * own.length < last; ++line) {
      const Index start = line * own.length;
      own.walk<Word>(line, std::max<Index>(first - start, 0), std::min(last - start, own.length), f);
    }
  });
}

/// Takes the counting of many labels into few bins. In one table, each sum would wait for the one before it.
bool count_into_few_bins(const Scatter& scatter) {
  constexpr Index kTables = 4, kMostBins = 256;
  const Array &out = scatter.out, &index = scatter.index;
  const bool counts = scatter.op == ScatterOp::Add && out.dtype == DType::Int64 && out.rank() == 1 &&
                      scatter.source.strides[0] == 0 && index.shape == scatter.source.shape &&
                      !scatter.skipped;
  if (!counts || out.numel() > kMostBins || index.numel() < kBlock) return false;
  std::uint64_t tables[kTables][2 * kMostBins] = {};  // The lower half is for negative indices.
  const Blocks<Index> labels(index);
  Index buffer[kBlock];
  each_block(0, index.numel(), [&](Index first, Index count) {
    const Index* label = labels.read(first, count, buffer);
    Index i = 0;
    for (; i + kTables <= count; i += kTables)
      unrolled<kTables>([&](int table) { ++tables[table][kMostBins + label[i + table]]; });
    for (; i < count; ++i) ++tables[0][kMostBins + label[i]];
  });
  const Index amount = *static_cast<const Index*>(scatter.source.data), bins = out.numel();
  for (const auto& table : tables) {
    for (Index bin = 0; bin < bins; ++bin)
      static_cast<Index*>(out.data)[bin * out.strides[0]] +=
          amount * (table[kMostBins + bin] + table[kMostBins + bin - bins]);
  }
  return true;
}

template <class T>
void find_nonzero(Index* places, Index wanted, const Array& array) {
  const Blocks<T> in(array);
  T buffer[kBlock];
  Index found = 0;
  each_block(0, array.numel(), [&](Index first, Index count) {
    const T* values = in.read(first, count, buffer);
    for (Index i = 0; i < count && found < wanted; ++i) {
      places[found] = first + i;
      found += values[i] != 0;
    }
  });
}

}  // namespace

void run(Device& device, const Gather& kernel) {
  if (kernel.out.numel() == 0) return;
  const portable::Lookup lookup(kernel.in, kernel.out, kernel.index, kernel.axis);
  if (lines_share_indices(kernel, lookup) &&
      (gather_by_slices(device, kernel, lookup) || gather_by_lines(lookup)))
    return;
  portable::with_word(kernel.out.dtype, [&]<class Word>(Word) {
    const Index width = lookup.width;
    if (width == 1) return each_row<Word>(lookup, [](Word* to, const Word* from, Index) { *to = *from; });
    each_row<Word>(lookup, [width](Word* to, const Word* from, Index) { std::copy_n(from, width, to); });
  });
}

void run(Device& device, const Scatter& kernel) {
  if (!count_into_few_bins(kernel)) portable::run(device, kernel);
}

void run(Device& device, const SumRows& kernel) { portable::run(device, kernel); }
void run(Device& device, const SearchSorted& kernel) { portable::run(device, kernel); }

void run(Device& device, const Nonzero& kernel) {
  portable::Staging staging(device.backend());
  Index* places = staging.write<Index>(kernel.out);
  if (kernel.in.dtype == DType::Bool) {
    find_nonzero<std::uint8_t>(places, kernel.out.numel(), kernel.in);
  } else {
    portable::with_number_type(kernel.in.dtype,
                               [&]<class T>(T) { find_nonzero<T>(places, kernel.out.numel(), kernel.in); });
  }
  staging.finish();
}

}  // namespace culprit::kernels::cpu
