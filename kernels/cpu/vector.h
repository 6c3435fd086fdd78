// Vector instructions are chosen at run time: the same source is compiled once for each set.
#pragma once

#include <utility>

#include "kernels/portable/body.h"

namespace culprit::kernels::cpu {

using portable::Index;

/// The floats in one vector register of this processor: 16, 8 or 4. The environment variable
/// CULPRIT_VECTOR_WIDTH can lower it, so that tests reach the other paths.
int vector_width();

template <int kFloats>
using Width = std::integral_constant<int, kFloats>;

/// `kCount` numbers in one register, loaded from anywhere. Only for use inside vectorized().
template <class T, int kCount>
struct VectorOf {
  using Type [[gnu::vector_size(kCount * sizeof(T)), gnu::aligned(sizeof(T))]] = T;

  static Type& at(T* place) { return *reinterpret_cast<Type*>(place); }
  static const Type& at(const T* place) { return *reinterpret_cast<const Type*>(place); }
};

/// Calls f(0) to f(kCount - 1) with no loop left, so that arrays indexed by them live in registers.
template <int kCount, class F>
void unrolled(F f) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) { (f(kIndex), ...); }
  (std::make_integer_sequence<int, kCount>{});
}

// `flatten` pulls all that `work` calls into a function that may use the wider instructions.
#ifdef __x86_64__
template <class Work>
[[gnu::target("avx512f,avx512vl,avx512bw,avx512dq,fma"), gnu::flatten]] void with_avx512(Work work) {
  work(Width<16>{});
}
template <class Work>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(Work work) {
  work(Width<8>{});
}
#endif
template <class Work>
[[gnu::flatten]] void with_baseline(Work work) {
  work(Width<4>{});
}

/// Calls `work(Width)`, compiled for this processor. What it captures by value cannot alias its arrays.
template <class Work>
void vectorized(const Work& work) {
#ifdef __x86_64__
  if (vector_width() == 16) return with_avx512(work);
  if (vector_width() == 8) return with_avx2(work);
#endif
  with_baseline(work);
}

/// Only float32 is worth compiling three times. The baseline cannot compare vectors of int64, so that gets
/// AVX2.
template <class T, class Work>
void vectorized_for(const Work& work) {
  if constexpr (std::is_same_v<T, float>) {
    vectorized(work);
  } else {
#ifdef __x86_64__
    if constexpr (std::is_same_v<T, Index>) {
      if (vector_width() >= 8) return with_avx2(work);
    }
#endif
    work(Width<4>{});
  }
}

#ifdef __clang__
#define CULPRIT_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define CULPRIT_INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif

/// The team whose members are the lanes of a vector.
struct Lanes {
  static constexpr bool kOneThread = true;

  template <class F>
  void each(Index n, F f) const {
    CULPRIT_INDEPENDENT
    for (Index i = 0; i < n; ++i) f(i);
  }

  template <class T, class F, class Combine>
  T fold(Index n, T identity, F f, Combine combine) const {
    if (std::is_integral_v<T> || n < kLanes) return portable::Solo().fold(n, identity, f, combine);
    // The compiler may not reorder floating-point sums, so the lanes are spelled out.
    T totals[kLanes];
    each_lane<kLanes>([&](int lane) { totals[lane] = identity; });
    Index first = 0;
    if (n >= 16 * kLanes) {
      // Four vectors at a time, since each step waits for the one before.
      T more[4 * kLanes];
      unrolled<4>(
          [&](int vector) { each_lane<kLanes>([&](int lane) { more[vector * kLanes + lane] = identity; }); });
      for (; first + 4 * kLanes <= n; first += 4 * kLanes) {
        unrolled<4>([&](int vector) {
          T* own = more + vector * kLanes;
          each_lane<kLanes>(
              [&](int lane) { own[lane] = combine(own[lane], f(first + vector * kLanes + lane)); });
        });
      }
      each_lane<kLanes>([&](int lane) {
        totals[lane] = combine(combine(more[lane], more[kLanes + lane]),
                               combine(more[2 * kLanes + lane], more[3 * kLanes + lane]));
      });
    }
    for (; first + kLanes <= n; first += kLanes) {
      each_lane<kLanes>([&](int lane) { totals[lane] = combine(totals[lane], f(first + lane)); });
    }
    if (first < n) {
      // The last vector overlaps the one before it.
      const int seen = static_cast<int>(first + kLanes - n);
      each_lane<kLanes>([&](int lane) {
        const T value = f(n - kLanes + lane);
        totals[lane] = combine(totals[lane], lane < seen ? identity : value);
      });
    }
    each_lane<kLanes / 2>([&](int lane) { totals[lane] = combine(totals[lane], totals[lane + kLanes / 2]); });
    return combine(combine(totals[0], totals[2]), combine(totals[1], totals[3]));
  }

  void barrier() const {}
  bool leads() const { return true; }

 private:
  static constexpr int kLanes = 8;

  /// Kept as a loop, since that is what the compiler turns into one vector operation.
  template <int kCount, class F>
  static void each_lane(F f) {
#pragma GCC unroll 1
    for (int lane = 0; lane < kCount; ++lane) f(lane);
  }
};

}  // namespace culprit::kernels::cpu
