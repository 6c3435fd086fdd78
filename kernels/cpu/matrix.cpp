#include "kernels/cpu/matrix.h"

#include "kernels/cpu/vector.h"

namespace culprit::kernels::cpu {
namespace {

using portable::least;

/// Transposes a square of kSize by interleaving its rows' halves, once for each bit of an index.
template <int kSize, class T>
void transpose_tile(T* to, Index to_pitch, const T* from, Index from_pitch) {
  using Vector = VectorOf<T, kSize>;
  typename Vector::Type rows[kSize];
  const auto interleave = [&](int i, int j) {
    const typename Vector::Type a = rows[i], b = rows[j];
    if constexpr (kSize == 4) {
      rows[i] = __builtin_shufflevector(a, b, 0, 4, 1, 5);
      rows[j] = __builtin_shufflevector(a, b, 2, 6, 3, 7);
    } else {  // Each half by itself, which is one instruction.
      rows[i] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
      rows[j] = __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
    }
  };
  unrolled<kSize>([&](int r) { rows[r] = Vector::at(from + r * from_pitch); });
  unrolled<kSize / 4>([&](int quad) {
    unrolled<2>([&](int n) { interleave(4 * quad + n, 4 * quad + n + 2); });
    unrolled<2>([&](int n) { interleave(4 * quad + 2 * n, 4 * quad + 2 * n + 1); });
  });
  unrolled<4>([&](int c) {
    if constexpr (kSize == 4) {
      Vector::at(to + c * to_pitch) = rows[c];
    } else {
      Vector::at(to + c * to_pitch) = __builtin_shufflevector(rows[c], rows[c + 4], 0, 1, 2, 3, 8, 9, 10, 11);
      Vector::at(to + (c + 4) * to_pitch) =
          __builtin_shufflevector(rows[c], rows[c + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
  });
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
