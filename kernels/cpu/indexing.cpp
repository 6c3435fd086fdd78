#include "kernels/portable/indexing.h"

#include <array>
#include <numeric>

#include "kernels/cpu/blocks.h"
#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {
namespace {

/// An unsigned number that sorts as `value` does in Sort.
template <class T>
auto sort_key(T value) {
  using Key = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(T) - 1);
  const auto bits = portable::bits_as<Key>(value + 0);  // Adding 0 turns -0 into 0.
  if (std::is_integral_v<T>) return bits ^ kSign;
  return value != value ? ~Key{0} : (bits & kSign) != 0 ? ~bits : bits | kSign;
}

/// A radix sort, one byte at a time from the lowest. `order` and `spare` each have room for the line.
template <class T>
void sort_by_bytes(const T* line, Index* order, Index* spare, Index length, bool descending) {
  const auto digit = [=](Index i, int byte) {
    return (sort_key(line[i]) >> 8 * byte & 255) ^ (descending ? 255 : 0);
  };
  std::array<Index, 256> starts[sizeof(T)] = {};
  for (Index i = 0; i < length; ++i) {
    for (int byte = 0; byte < sizeof(T); ++byte) ++starts[byte][digit(i, byte)];
  }
  Index* from = order;
  for (int byte = 0; byte < sizeof(T); ++byte) {
    auto& next = starts[byte];
    if (next[digit(0, byte)] == length) continue;  // The same in every element.
    std::exclusive_scan(next.begin(), next.end(), next.begin(), Index{0});
    for (Index i = 0; i < length; ++i) spare[next[digit(from[i], byte)]++] = from[i];
    std::swap(from, spare);
  }
  if (from != order) std::copy_n(from, length, order);
}

/// `order` has room for the line twice; its first `kept` entries come out sorted.
template <class T>
void sort_line(const T* line, Index* order, Index length, Index kept, bool descending) {
  const auto precedes = [&](Index i, Index j) {
    const T first = line[descending ? j : i], second = line[descending ? i : j];
    return portable::sorts_before(first, second) || (i < j && !portable::sorts_before(second, first));
  };
  std::iota(order, order + length, 0);
  if (kept < length / 8) return std::partial_sort(order, order + kept, order + length, precedes);
  if (length >= 16 * sizeof(T)) return sort_by_bytes(line, order, order + length, length, descending);
  std::sort(order, order + length, precedes);
}

/// Indices that go up or down by one.
struct IndexRun {
  Index first, length, step;
};

std::vector<IndexRun> runs_of_first_line(const portable::Lookup& lookup) {
  std::vector<IndexRun> runs;
  for (Index j = 0; j < lookup.length; ++j) {
    const Index given = lookup.chosen(j), index = given < 0 ? given + lookup.size : given;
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

/// Takes the gathers of floats whose lines share a few long runs, as those of a flip or a reflection do.
bool gather_by_runs(const Gather& gather, const portable::Lookup& lookup) {
  const Index lines = lookup.rows / lookup.length;
  if (gather.out.dtype != DType::Float32 || lookup.stride != 1 || lookup.plain_stride != 1) return false;
  if (gather.index.numel() != gather.index.shape[gather.axis] || lines < 16) return false;
  const std::vector<IndexRun> runs = runs_of_first_line(lookup);
  if (8 * std::ssize(runs) > lookup.length) return false;
  parallel_for(lines, lookup.length, [&](Index first, Index last) {
    vectorized([&](auto) {
      for (Index line = first; line < last; ++line) {
        float* to = lookup.plain_rows.address<float>(line * lookup.length);
        const float* table = lookup.table_rows.address<float>(line * lookup.length);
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

}  // namespace

void run(Device& device, const Gather& kernel) {
  if (kernel.out.numel() == 0) return;
  const portable::Lookup lookup(kernel.in, kernel.out, kernel.index, kernel.axis);
  if (lookup.width > 1 || lookup.rows == lookup.length) return portable::run(device, kernel);
  if (gather_by_runs(kernel, lookup)) return;
  // Single elements go by lines, since finding each one's place would cost more than moving it.
  portable::with_word(kernel.out.dtype, [&]<class Word>(Word) {
    device.for_each(lookup.rows / lookup.length, lookup.length, [lookup](Index line) {
      lookup.walk<Word>(line, [](Word* to, const Word* from, Index) { *to = *from; });
    });
  });
}

void run(Device& device, const Scatter& kernel) { portable::run(device, kernel); }
void run(Device& device, const SearchSorted& kernel) { portable::run(device, kernel); }

void run(Device& device, const Sort& kernel) {
  if (kernel.indices.numel() == 0) return;
  const Index length = kernel.in.shape[kernel.axis], kept = kernel.indices.shape[kernel.axis];
  portable::with_number_type(kernel.in.dtype, [&]<class T>(T) {
    portable::Staging staging(device.backend());
    const T* in = staging.read<T>(with_last(kernel.in, kernel.axis));
    Index* indices = staging.write<Index>(with_last(kernel.indices, kernel.axis));
    Index* orders = staging.scratch<Index>(2 * kernel.in.numel());
    parallel_for(kernel.in.numel() / length, 64 * length, [&](Index first, Index last) {
      Index* order = orders + 2 * first * length;
      for (Index row = first; row < last; ++row) {
        sort_line(in + row * length, order, length, kept, kernel.descending);
        std::copy_n(order, kept, indices + row * kept);
      }
    });
    staging.finish();
  });
  if (kernel.values) run(device, Gather{kernel.values, kernel.in, kernel.indices, kernel.axis});
}

void run(Device& device, const Nonzero& kernel) {
  portable::Staging staging(device.backend());
  Index* next = staging.write<Index>(kernel.out);
  const Index* end = next + kernel.out.numel();
  const Blocks<double> in(kernel.in);
  double buffer[kBlock];
  each_block(0, kernel.in.numel(), [&](Index first, Index count) {
    const double* values = in.read(first, count, buffer);
    for (Index i = 0; i < count && next != end; ++i) {
      *next = first + i;
      next += values[i] != 0;
    }
  });
  staging.finish();
}

}  // namespace culprit::kernels::cpu
