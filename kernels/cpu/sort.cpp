#include <array>
#include <bit>
#include <numeric>

#include "kernels/cpu/device.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::cpu {
namespace {

/// An element as an unsigned number that sorts as it does in Sort. No two are equal, so any algorithm is
/// stable.
template <class T>
struct SortEntry {
  using Key = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

  static Key key_of(T value) {
    constexpr Key kSign = Key{1} << (8 * sizeof(T) - 1);
    const auto bits = portable::bits_as<Key>(value + 0);  // Adding 0 turns -0 into 0.
    if (std::is_integral_v<T>) return bits ^ kSign;
    return value != value ? ~Key{0} : (bits & kSign) != 0 ? ~bits : bits | kSign;
  }
  bool operator<(const SortEntry& other) const {
    return key != other.key ? key < other.key : place < other.place;
  }

  Key key, place;
};

/// A radix sort, one byte at a time from the lowest. Returns whichever of the two has the result.
template <class Entry>
Entry* sort_by_bytes(Entry* from, Entry* spare, Index length) {
  // Counted from the least, small integers of either sign need a single pass.
  auto low = from->key, high = low;
  for (Index i = 0; i < length; ++i) {
    low = std::min(low, from[i].key);
    high = std::max(high, from[i].key);
  }
  const auto bytes = static_cast<int>(std::bit_width(high - low) + 7) / 8;
  const auto digit = [low](Entry entry, int byte) { return (entry.key - low) >> 8 * byte & 255; };
  std::array<Index, 256> starts[sizeof low] = {};
  for (Index i = 0; i < length; ++i) {
    for (int byte = 0; byte < bytes; ++byte) ++starts[byte][digit(from[i], byte)];
  }
  for (int byte = 0; byte < bytes; ++byte) {
    auto& next = starts[byte];
    if (next[digit(*from, byte)] == length) continue;  // The same in every element.
    std::exclusive_scan(next.begin(), next.end(), next.begin(), Index{0});
    for (Index i = 0; i < length; ++i) {
      const Entry entry = from[i];
      Entry* to = spare + next[digit(entry, byte)]++;
      *to = entry;
      __builtin_prefetch(to + 64 / sizeof(Entry));  // The processor cannot follow 256 streams.
    }
    std::swap(from, spare);
  }
  return from;
}

/// Writes the places of the first `kept` elements in order. `entries` has room for the line twice.
template <class T>
void sort_line(Index* places, Index kept, const T* line, Index length, bool descending,
               SortEntry<T>* entries) {
  using Key = typename SortEntry<T>::Key;
  const Key flipped = descending ? ~Key{0} : 0;
  vectorized_for<T>([=](auto) {
    Lanes().each(length, [&](Index i) {
      entries[i] = {SortEntry<T>::key_of(line[i]) ^ flipped, static_cast<Key>(i)};
    });
  });
  if (kept < length / 8) {
    std::partial_sort(entries, entries + kept, entries + length);
  } else if (length >= 16 * sizeof(T)) {
    entries = sort_by_bytes(entries, entries + length, length);
  } else {
    std::sort(entries, entries + length);
  }
  for (Index i = 0; i < kept; ++i) places[i] = static_cast<Index>(entries[i].place);
}

}  // namespace

void run(Device& device, const Sort& kernel) {
  if (kernel.indices.numel() == 0) return;
  const Index length = kernel.in.shape[kernel.axis], kept = kernel.indices.shape[kernel.axis];
  const bool outgrows_floats =
      is_floating(kernel.in.dtype) && length >> 32 != 0;  // A place is as wide as a key.
  portable::with_number_type(outgrows_floats ? DType::Float64 : kernel.in.dtype, [&]<class T>(T) {
    portable::Staging staging(device.backend());
    const T* in = staging.read<T>(with_last(kernel.in, kernel.axis));
    Index* places = staging.write<Index>(with_last(kernel.indices, kernel.axis));
    auto* entries = static_cast<SortEntry<T>*>(
        staging.scratch(DType::UInt8, {2 * kernel.in.numel(), sizeof(SortEntry<T>)}).data);
    parallel_for(kernel.in.numel() / length, 64 * length, [&](Index first, Index last) {
      for (Index row = first; row < last; ++row)
        sort_line(places + row * kept, kept, in + row * length, length, kernel.descending,
                  entries + 2 * first * length);
    });
    staging.finish();
  });
  if (kernel.values) run(device, Gather{kernel.values, kernel.in, kernel.indices, kernel.axis});
}

}  // namespace culprit::kernels::cpu
