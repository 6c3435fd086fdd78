#include "kernels/cpu/matrix.h"

#include "kernels/cpu/vector.h"

namespace culprit::kernels::cpu {
namespace {

using portable::least;

/// Interleaves two vectors in runs of kRun lanes, within each group of kGroup. Each result is one
/// instruction.
template <int kRun, int kGroup, class V, int... kLane>
void interleave(V& low, V& high, std::integer_sequence<int, kLane...>) {
  constexpr auto source = [](int lane) {
    const int run = lane % kGroup / kRun;
    return run % 2 * int{sizeof...(kLane)} + lane / kGroup * kGroup + run / 2 * kRun + lane % kRun;
  };
  const V a = low, b = high;
  low = __builtin_shufflevector(a, b, source(kLane)...);
  high = __builtin_shufflevector(a, b, (source(kLane) + kGroup / 2)...);
}

/// Transposes a square of kSize by interleaving its rows, once for each bit of an index: first within
/// groups of four lanes, and then those groups as wholes.
template <int kSize, class T>
void transpose_tile(T* to, Index to_pitch, const T* from, Index from_pitch) {
  using Vector = VectorOf<T, kSize>;
  using V [[gnu::vector_size(kSize * sizeof(T))]] = T;
  V rows[kSize];
  unrolled<kSize>([&](int r) { rows[r] = Vector::at(from + r * from_pitch); });
  const auto interleave_rows = [&]<int kRun, int kGroup>(Width<kRun>, Width<kGroup>, int apart) {
    unrolled<kSize>([&](int r) {
      if ((r & apart) == 0)
        interleave<kRun, kGroup>(rows[r], rows[r + apart], std::make_integer_sequence<int, kSize>());
    });
  };
  interleave_rows(Width<1>(), Width<4>(), 2);
  interleave_rows(Width<1>(), Width<4>(), 1);
  if constexpr (kSize > 8) interleave_rows(Width<4>(), Width<kSize>(), 8);
  if constexpr (kSize > 4) interleave_rows(Width<4>(), Width<kSize>(), 4);
  unrolled<kSize>([&](int r) { Vector::at(to + r * to_pitch) = rows[r]; });
}

/// The rows of `to` and the columns of `from` are contiguous. Tiles at the edges overlap their neighbours.
template <int kSize, class T>
void transpose(const Matrix<T>& to, const Matrix<const T>& from) {
  constexpr Index kLine = 16;  // So that each cache line of the result is filled at once.
  for (Index left = 0; left < to.columns; left += kLine) {
    for (Index top = 0; top < to.rows; top += kSize) {
      for (Index next = left; next < least(left + kLine, to.columns); next += kSize) {
        const Index r = least(top, to.rows - kSize), c = least(next, to.columns - kSize);
        transpose_tile<kSize>(to.data + r * to.down + c, to.down, from.data + c * from.across + r,
                              from.across);
      }
    }
  }
}

}  // namespace

template <class T>
void copy_matrix(const Matrix<T>& to, const Matrix<const T>& from) {
  if (to.across != 1 && to.down == 1) return copy_matrix(to.transposed(), from.transposed());
  vectorized_for<T>([to, from]<int kFloats>(Width<kFloats>) {
    const Index side = least(to.rows, to.columns);
    if (to.across == 1 && from.across == 1) {
      for (Index r = 0; r < to.rows; ++r) {
        Lanes().each(to.columns, [&](Index c) { to.data[r * to.down + c] = from.data[r * from.down + c]; });
      }
    } else if (to.across == 1 && from.down == 1 && side >= 4) {
      if constexpr (kFloats == 16) {
        if (side >= 16) return transpose<16>(to, from);
      }
      kFloats >= 8 && side >= 8 ? transpose<8>(to, from) : transpose<4>(to, from);
    } else {
      const bool tall = to.rows > to.columns;
      const Matrix<T> wide_to = tall ? to.transposed() : to;
      const Matrix<const T> wide_from = tall ? from.transposed() : from;
      for (Index r = 0; r < side; ++r) {
        for (Index c = 0; c < wide_to.columns; ++c) {
          wide_to.data[r * wide_to.down + c * wide_to.across] =
              wide_from.data[r * wide_from.down + c * wide_from.across];
        }
      }
    }
  });
}

template void copy_matrix(const Matrix<float>&, const Matrix<const float>&);
template void copy_matrix(const Matrix<double>&, const Matrix<const double>&);

}  // namespace culprit::kernels::cpu
