// The whole table of kernels, for a Device as portable/body.h describes it that also offers:
//
//   sort(entries, count)             puts SortEntry values in ascending order
//   check_range(count, out_of_range) records the lowest index at which the predicate holds
#pragma once

#include "kernels/portable/portable.h"

namespace culprit::kernels::cuda {

using portable::Index;

/// All rows of a Sort are sorted as one sequence of these. No two are equal, so any algorithm is stable.
struct SortEntry {
  std::uint64_t key;
  Index row, place;

  CULPRIT_BODY bool operator<(const SortEntry& other) const {
    if (row != other.row) return row < other.row;
    return key != other.key ? key < other.key : place < other.place;
  }
};

struct MakeSortEntries {
  static constexpr std::uint64_t kSignBit = 1ULL << 63;

  SortEntry* entries;
  portable::View in;
  Index length;
  bool floating, descending;

  /// An integer that orders as the value does, with both zeros equal and NaN last.
  CULPRIT_BODY std::uint64_t key_of(Index i) const {
    if (!floating) return static_cast<std::uint64_t>(in.get<Index>(i)) ^ kSignBit;
    const double value = in.get<double>(i);
    if (value != value) return ~0ULL;
    const auto bits = portable::bits_as<std::uint64_t>(value);
    return value < 0 ? ~bits : bits | kSignBit;
  }
  CULPRIT_BODY void operator()(Index i) const {
    entries[i] = {descending ? ~key_of(i) : key_of(i), i / length, i % length};
  }
};

struct TakeSortedPlaces {
  portable::View places;
  const SortEntry* entries;
  Index length, kept;

  CULPRIT_BODY void operator()(Index i) const { places.set(i, entries[i / kept * length + i % kept].place); }
};

template <class Device>
void run_own(Device& device, const Sort& kernel) {
  if (kernel.indices.numel() == 0) return;
  portable::Staging staging(device.backend());
  const Index count = kernel.in.numel(), length = kernel.in.shape[kernel.axis];
  auto* entries = static_cast<SortEntry*>(staging.scratch(DType::UInt8, {count, sizeof(SortEntry)}).data);
  device.for_each(count, 16,
                  MakeSortEntries{entries, with_last(kernel.in, kernel.axis), length,
                                  is_floating(kernel.in.dtype), kernel.descending});
  device.sort(entries, count);
  device.for_each(kernel.indices.numel(), 16,
                  TakeSortedPlaces{with_last(kernel.indices, kernel.axis), entries, length,
                                   kernel.indices.shape[kernel.axis]});
  if (kernel.values) device.backend().launch(Gather{kernel.values, kernel.in, kernel.indices, kernel.axis});
}

/// A stable sort by "is zero" brings the places of the other elements to the front, in order.
template <class Device>
void run_own(Device& device, const Nonzero& kernel) {
  portable::Staging staging(device.backend());
  const Array is_zero = staging.scratch(DType::Bool, kernel.in.shape);
  device.backend().launch(Map{MapOp::Equal, is_zero, kernel.in, 0.});
  run_own(device,
          Sort{.indices = kernel.out, .in = contiguous_array(is_zero.data, DType::Bool, {is_zero.numel()})});
}

template <class Device>
void run_own(Device& device, const CheckRange& kernel) {
  device.check_range(kernel.in.numel(), portable::OutOfRange(kernel));
}

/// A kernel that joins the table without a portable body fails to compile here.
template <class Device, class AnyKernel>
void run_own(Device& device, const AnyKernel& kernel) {
  portable::run(device, kernel);
}

}  // namespace culprit::kernels::cuda
