#include "kernels/cpu/transpose.h"

#include "kernels/cpu/vector.h"

namespace culprit::kernels::cpu {
namespace {

using Quad [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;

void transpose_tile(float* to, Index to_pitch, const float* from, Index from_pitch) {
  const auto row = [&](int r) -> Quad { return *reinterpret_cast<const Quad*>(from + r * from_pitch); };
  const auto low = [](Quad a, Quad b) -> Quad { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Quad a, Quad b) -> Quad { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  const Quad a = low(row(0), row(2)), b = low(row(1), row(3)), c = high(row(0), row(2)),
             d = high(row(1), row(3));
  *reinterpret_cast<Quad*>(to) = low(a, b);
  *reinterpret_cast<Quad*>(to + to_pitch) = high(a, b);
  *reinterpret_cast<Quad*>(to + 2 * to_pitch) = low(c, d);
  *reinterpret_cast<Quad*>(to + 3 * to_pitch) = high(c, d);
}

}  // namespace

void transpose(float* to, Index to_pitch, const float* from, Index from_pitch, Index rows, Index columns) {
  if (rows < 4 || columns < 4) {
    for (Index r = 0; r < rows; ++r) {
      for (Index c = 0; c < columns; ++c) to[c * to_pitch + r] = from[r * from_pitch + c];
    }
    return;
  }
  // Sixteen rows at a time fill whole cache lines of the result. Tiles at the edges overlap their neighbours.
  vectorized([=](auto) {
    for (Index top = 0; top < rows; top += 16) {
      for (Index left = 0; left < columns; left += 4) {
        for (Index next = top; next < portable::least(top + 16, rows); next += 4) {
          const Index r = portable::least(next, rows - 4), c = portable::least(left, columns - 4);
          transpose_tile(to + c * to_pitch + r, to_pitch, from + r * from_pitch + c, from_pitch);
        }
      }
    }
  });
}

}  // namespace culprit::kernels::cpu
