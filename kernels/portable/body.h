// A kernel is written once, as a driver `run(device, kernel)` and the bodies that it launches. A body is a
// plain value with a call operator that compiles for both the host and a GPU. A Device supplies:
//
//   backend()                        for scratch memory and for launching other kernels
//   non_finite_flag()                an int* in which bodies store 1
//   for_each(count, cost, body)      calls body(i); `cost` is the rough number of operations in one call
//   for_each_row(rows, width, body)  calls body(row, team); a row's loops cover about `width` elements
//   kManyThreads                     true on a GPU, and may be left out elsewhere
//   for_each_in_batch(count, body, footprint)  on a GPU: as for_each, but it may share a launch with its
//                                    neighbours in the queue, if their footprints allow
//   sum_columns(rows, width, term, finish)  on a GPU: sums the packets term(cell) down each column, in an
//                                    order that repeats, and calls finish(i, sum) for each lane of the row
//
// A team shares the loops within a row: vector lanes on a CPU, threads on a GPU. It offers what Solo does.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#ifdef __CUDACC__
#define CULPRIT_BODY __host__ __device__
#else
#define CULPRIT_BODY
#endif

// For a loop over an array that must stay in a GPU's registers.
#ifdef __CUDA_ARCH__
#define CULPRIT_UNROLL _Pragma("unroll")
#else
#define CULPRIT_UNROLL
#endif

namespace culprit::kernels::portable {

using Index = std::int64_t;

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
inline constexpr T kNan = std::numeric_limits<T>::quiet_NaN();

/// What a body writes, and what it reads that another of its kind might write.
struct Footprint {
  struct Range {
    const void *begin = nullptr, *end = nullptr;
    bool overlaps(Range other) const { return begin < other.end && other.begin < end; }
  };

  bool collides_with(const Footprint& other) const {
    return written.overlaps(other.written) || written.overlaps(other.read) || read.overlaps(other.written);
  }

  Range written, read;
};

/// The team of one member.
struct Solo {
  static constexpr bool kOneThread = true;  ///< Other teams may leave this out.

  /// Calls f(i) for each i below n, in any order. A member gets the same i in every loop, so it may read
  /// back what it wrote at i.
  template <class F>
  CULPRIT_BODY void each(Index n, F f) const {
    for (Index i = 0; i < n; ++i) f(i);
  }
  /// Combines f(i) over the same share, in an order that repeats; f writes nothing. Every member gets the
  /// result.
  template <class T, class F, class Combine>
  CULPRIT_BODY T fold(Index n, T identity, F f, Combine combine) const {
    for (Index i = 0; i < n; ++i) identity = combine(identity, f(i));
    return identity;
  }
  /// Every member must reach it, and may then read what the others wrote before it.
  CULPRIT_BODY void barrier() const {}
  /// True for the one member that writes a row's results.
  CULPRIT_BODY bool leads() const { return true; }
};

template <class Team, class F>
CULPRIT_BODY auto sum(Team&& team, Index n, F f) {
  using T = decltype(f(n));
  return team.fold(n, T(0), f, [](T a, T b) { return a + b; });
}

template <class Team>
concept OneThread = Team::kOneThread;

/// out[i] = f(i) for each i below n, where f reads no other element of `out`. A team that gains by computing
/// several before it stores any has its own way.
template <class Team, class T, class F>
CULPRIT_BODY void transform(Team& team, Index n, T* out, F f) {
  if constexpr (requires { team.transform(n, out, f); }) {
    team.transform(n, out, f);
  } else {
    team.each(n, [&](Index i) { out[i] = f(i); });
  }
}

/// As transform(), for an f that may run twice for the same i. One thread then ends a short loop with a
/// vector that overlaps the one before, in place of single elements.
template <class Team, class T, class F>
CULPRIT_BODY void transform_or_twice(Team& team, Index n, T* out, F f) {
  constexpr Index kVector = 8;
  if constexpr (OneThread<Team>) {
    if (n >= kVector && n < 8 * kVector) {
      for (Index next = 0; next < n; next += kVector) {
        const Index first = next < n - kVector ? next : n - kVector;
        team.each(kVector, [&](Index i) { out[first + i] = f(first + i); });
      }
      return;
    }
  }
  transform(team, n, out, f);
}

/// Asks a CPU for `count` elements that will be used in an order that it could not foresee.
template <class T>
CULPRIT_BODY void prefetch([[maybe_unused]] const T* data, [[maybe_unused]] Index count) {
#ifndef __CUDA_ARCH__
  for (Index i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(data + i);
#endif
}

/// Runs a body for rows under for_each, where rows are too short to share.
template <class Body>
struct Alone {
  Body body;
  CULPRIT_BODY void operator()(Index row) const {
    Solo solo;
    body(row, solo);
  }
};

CULPRIT_BODY constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

/// These two return `b` if either is NaN.
template <class T>
CULPRIT_BODY constexpr T least(T a, T b) {
  return a < b ? a : b;
}
template <class T>
CULPRIT_BODY constexpr T greatest(T a, T b) {
  return a > b ? a : b;
}

template <class To, class From>
CULPRIT_BODY To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace culprit::kernels::portable
