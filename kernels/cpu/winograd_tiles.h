// The transforms of Winograd's method. Along one axis, four outputs of a three-tap filter are
// Outputs(Taps(filter) * Inputs(six inputs)), where * multiplies the values at six points. Those are 0, +-a,
// +-b and infinity, with a = sqrt(1/2) and b = sqrt(2), which round less than the usual 1 and 2.
#pragma once

#include "kernels/cpu/vector.h"

namespace culprit::kernels::cpu::winograd {

inline constexpr int kTile = 4, kSide = 6, kPoints = kSide * kSide;
inline constexpr float kA = 0.70710678F, kB = 1.41421356F;

struct Inputs {
  static constexpr int kIn = kSide, kOut = kSide;
  template <class V>
  static void apply(V* y, const V* x) {
    const V even_a = x[4] - 2.F * x[2], odd_a = x[3] - 2.F * x[1];
    const V even_b = x[4] - 0.5F * x[2], odd_b = x[3] - 0.5F * x[1];
    y[0] = x[0] + x[4] - 2.5F * x[2];
    y[1] = even_a + kA * odd_a;
    y[2] = even_a - kA * odd_a;
    y[3] = even_b + kB * odd_b;
    y[4] = even_b - kB * odd_b;
    y[5] = x[1] + x[5] - 2.5F * x[3];
  }
};

struct Taps {
  static constexpr int kIn = 3, kOut = kSide;
  template <class V>
  static void apply(V* y, const V* x) {
    const V even_a = x[0] + 0.5F * x[2], even_b = x[0] + 2.F * x[2];
    y[0] = x[0];
    y[1] = (even_a + kA * x[1]) * (-2.F / 3);
    y[2] = (even_a - kA * x[1]) * (-2.F / 3);
    y[3] = (even_b + kB * x[1]) * (1.F / 6);
    y[4] = (even_b - kB * x[1]) * (1.F / 6);
    y[5] = x[2];
  }
};

struct Outputs {
  static constexpr int kIn = kSide, kOut = kTile;
  template <class V>
  static void apply(V* y, const V* x) {
    const V even_a = x[1] + x[2], odd_a = kA * (x[1] - x[2]), even_b = x[3] + x[4],
            odd_b = kB * (x[3] - x[4]);
    y[0] = x[0] + even_a + even_b;
    y[1] = odd_a + odd_b;
    y[2] = 0.5F * even_a + 2.F * even_b;
    y[3] = x[5] + 0.5F * odd_a + 2.F * odd_b;
  }
};

// The transposes of the last two, which carry a gradient back to the filter.
struct OutputsBack {
  static constexpr int kIn = kTile, kOut = kSide;
  template <class V>
  static void apply(V* y, const V* x) {
    const V even_a = x[0] + 0.5F * x[2], odd_a = x[1] + 0.5F * x[3];
    const V even_b = x[0] + 2.F * x[2], odd_b = x[1] + 2.F * x[3];
    y[0] = x[0];
    y[1] = even_a + kA * odd_a;
    y[2] = even_a - kA * odd_a;
    y[3] = even_b + kB * odd_b;
    y[4] = even_b - kB * odd_b;
    y[5] = x[3];
  }
};

struct TapsBack {
  static constexpr int kIn = kSide, kOut = 3;
  template <class V>
  static void apply(V* y, const V* x) {
    const V even_a = (x[1] + x[2]) * (-2.F / 3), even_b = (x[3] + x[4]) * (1.F / 6);
    y[0] = x[0] + even_a + even_b;
    y[1] = (x[1] - x[2]) * (-2 * kA / 3) + (x[3] - x[4]) * (kB / 6);
    y[2] = x[5] + 0.5F * even_a + 2.F * even_b;
  }
};

/// Applies a transform along both axes of a square of vectors: load(row, column, vector) fills one, and
/// store(row, column, vector) takes one.
template <class Transform, int kLanes, class Load, class Store>
void transform(Load load, Store store) {
  using V [[gnu::vector_size(kLanes * sizeof(float))]] = float;
  V middle[Transform::kOut][Transform::kIn];
#pragma GCC unroll 1
  for (int row = 0; row < Transform::kIn; ++row) {
    V x[Transform::kIn], y[Transform::kOut];
    unrolled<Transform::kIn>([&](int column) { load(row, column, x[column]); });
    Transform::apply(y, x);
    unrolled<Transform::kOut>([&](int column) { middle[column][row] = y[column]; });
  }
#pragma GCC unroll 1
  for (int column = 0; column < Transform::kOut; ++column) {
    V y[Transform::kOut];
    Transform::apply(y, middle[column]);
    unrolled<Transform::kOut>([&](int row) { store(row, column, y[row]); });
  }
}

/// The fewest channels that each_vector() takes.
inline constexpr Index kFewestChannels = 8;

/// Calls f(Width<lanes>, first channel) for vectors that cover the channels; the last may overlap.
template <int kFloats, class F>
void each_vector(Index channels, F f) {
  if constexpr (kFloats > kFewestChannels) {
    if (channels < kFloats) return each_vector<kFloats / 2>(channels, f);
  }
  for (Index c = 0; c < channels; c += kFloats) f(Width<kFloats>{}, portable::least(c, channels - kFloats));
}

}  // namespace culprit::kernels::cpu::winograd
