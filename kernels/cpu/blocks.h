#pragma once

#include <optional>

#include "kernels/layout.h"
#include "kernels/portable/element.h"

namespace culprit::kernels::cpu {

using portable::Index;

/// Elementwise loops work on blocks of this many elements, which stay in the first-level cache.
inline constexpr Index kBlock = 1024;

/// An array of any dtype and strides, read or written a block at a time in row-major order, as float, double
/// or int64, or a mask as bytes. So each loop is compiled only for those, over plain memory.
template <class T>
class Blocks {
 public:
  explicit Blocks(const Array& array)
      : array_(coalesced(array)),
        plain_(array.dtype == kPlain && array_.rank() == 1 && array_.strides[0] == 1) {}

  bool is_plain() const { return plain_; }
  /// Where the elements from `first` on can be used as they lie, or else `buffer`.
  T* place(Index first, T* buffer) const { return plain_ ? static_cast<T*>(array_.data) + first : buffer; }

  const T* read(Index first, Index count, T* buffer) const {
    return plain_ ? place(first, buffer) : gather(first, count, buffer);
  }
  /// The length of its rows, if they are apart but long. A block within one is the quickest to read.
  std::optional<Index> long_row() const {
    if (plain_ || !has_plain_rows() || array_.shape.back() < kBlock / 4) return std::nullopt;
    return array_.shape.back();
  }
  /// Does nothing if `values` is where they belong.
  void write(Index first, Index count, const T* values) const {
    if (values != place(first, nullptr)) scatter(first, count, values);
  }

 private:
  static constexpr DType kPlain = std::is_same_v<T, std::uint8_t> ? DType::Bool : portable::kDType<T>;

  /// Each is plain memory, or one value repeated.
  bool has_plain_rows() const {
    return array_.dtype == kPlain && (array_.strides.back() == 0 || array_.strides.back() == 1);
  }
  const T* gather(Index first, Index count, T* values) const;
  void scatter(Index first, Index count, const T* values) const;

  Array array_;
  bool plain_;
};

/// Calls f(first, count) for each block of [first, last).
template <class F>
void each_block(Index first, Index last, F f) {
  for (; first < last; first += kBlock) f(first, portable::least(kBlock, last - first));
}

/// The same, with a new block at the start of each row.
template <class F>
void each_block(Index first, Index last, Index row, F f) {
  for (Index start = first - first % row; start < last; start += row)
    each_block(std::max(start, first), std::min(start + row, last), f);
}

}  // namespace culprit::kernels::cpu
