#include "kernels/cpu/gemm.h"

#include <unistd.h>

#include <algorithm>

#include "kernels/cpu/panels.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector.h"

namespace culprit::kernels::cpu {
namespace {

using portable::ceil_div;

/// A block of `b` stays in the second-level cache while bands of `a` and of the result pass.
struct Blocking {
  Index whole_depth;  ///< Up to which a product is not cut.
  Index depth, bytes;
  Index wide_depth, wide_bytes;  ///< Where `a` is packed again for each block.
  Index long_sum_depth, long_sum_reuse, long_sum_pitch;
};

const Blocking& blocking() {
  static constexpr Blocking kSmallCache{256, 192, 160 << 10, 128, 256 << 10, 64, 48, 256},
      kLargeCache{384, 384, 320 << 10, 256, 512 << 10, 128, 200, 1024};
  static const Blocking& chosen = sysconf(_SC_LEVEL2_CACHE_SIZE) >= 1 << 20 ? kLargeCache : kSmallCache;
  return chosen;
}

constexpr Index kBand = 48;
constexpr Index kMostColumns = 512;
constexpr Index kLongDot = 128;

/// In elements: a packed block, and a band each of `a` and of the result.
Index scratch_for_blocks() {
  return blocking().wide_bytes / sizeof(float) + kBand * (blocking().whole_depth + kMostColumns);
}

/// The size of equal pieces of `total`, a multiple of `unit` and at most about `limit`.
Index even_piece(Index total, Index limit, Index unit) {
  return ceil_div(ceil_div(total, ceil_div(total, limit)), unit) * unit;
}

template <class T>
bool is_small(const Matrix<T>& matrix) {
  return matrix.rows * matrix.columns <= 4096;
}

template <class T>
bool has_plain_rows(const Matrix<T>& matrix) {
  return !matrix.data || matrix.across == 1 || matrix.columns == 1;
}

/// A small result summed over a long axis, as the gradient of a narrow layer's weight is. Each element of the
/// factors is used too few times to pay for a copy, so they are read where they lie, a short stretch at a
/// time.
template <class T>
bool is_long_sum(const Gemm<T>& gemm) {
  const Index m = gemm.out.rows, n = gemm.out.columns;
  return gemm.a.down == 1 && gemm.b.across == 1 &&
         std::max(gemm.a.across, gemm.b.down) < blocking().long_sum_pitch &&
         m * n < blocking().long_sum_reuse * (m + n) && gemm.a.columns > blocking().whole_depth;
}

template <class T>
bool needs_packed_a(const Gemm<T>& gemm) {
  return !has_plain_rows(gemm.a) && !is_small(gemm.a) && gemm.out.columns > panel_width<T>() &&
         !is_long_sum(gemm);
}

template <class T>
bool needs_packed_b(const Gemm<T>& gemm) {
  const bool readable = gemm.b.across == 1 && gemm.b.columns == padded_width<T>(gemm.b.columns);
  return !readable || !(is_small(gemm.b) || gemm.out.rows <= 6 || is_long_sum(gemm));
}

template <class T>
bool needs_staged_out(const Gemm<T>& gemm) {
  return !has_plain_rows(gemm.out) || !has_plain_rows(gemm.addend);
}

/// In multiply-adds. Moving an element takes as long as several, and more if it changes direction.
template <class T>
Index cost_of(const Gemm<T>& gemm) {
  constexpr Index kCopy = 6, kTranspose = 12;
  const Index m = gemm.out.rows, n = gemm.out.columns, k = gemm.a.columns;
  Index cost = m * padded_width<T>(n) * k;
  if (needs_packed_a(gemm)) cost += kCopy * m * k;
  if (needs_packed_b(gemm)) cost += (gemm.b.across == 1 ? kCopy : kTranspose) * k * n;
  if (needs_staged_out(gemm)) cost += kTranspose * m * n * (gemm.addend.data ? 2 : 1) * ceil_div(k, 256);
  return cost;
}

/// How many cache lines can arrive during one tile.
template <class T>
Index pace_of(const Gemm<T>& gemm) {
  return gemm.a.columns / 10 + 1;
}

/// The cache lines of that many elements, spread over the tiles.
template <class T>
Index lines_per_tile(const Gemm<T>& gemm, Index elements) {
  const Index tiles = ceil_div(gemm.out.rows, 6) * ceil_div(gemm.out.columns, panel_width<T>());
  return ceil_div(elements * sizeof(T), 64 * tiles);
}

/// Of a block. A shallower one is wider, and so `a` is read, or packed, fewer times.
template <class T>
Index most_depth(const Gemm<T>& gemm) {
  const Blocking& sizes = blocking();
  if (gemm.a.columns <= sizes.whole_depth) return sizes.whole_depth;
  if (is_long_sum(gemm)) return sizes.long_sum_depth;
  return needs_packed_a(gemm) && gemm.a.columns > 2 * sizes.whole_depth ? sizes.wide_depth : sizes.depth;
}

/// One pass over the rows of a product whose `b` fits the cache.
template <class T>
void multiply_block(const Gemm<T>& gemm, const Panels<T>& b, bool pack_a, Lookahead* later, T* memory) {
  const bool stage_out = needs_staged_out(gemm);
  const Index band = pack_a || stage_out ? kBand : gemm.out.rows, a_pitch = blocking().whole_depth;
  for (Index top = 0; top < gemm.out.rows; top += band) {
    const Gemm<T> part = gemm.block(top, band, 0, gemm.out.columns);
    PanelProduct<T> product{part.out, part.a, b, part.addend, part.alpha, part.beta, later};
    product.far_out = !stage_out && part.out.rows * part.out.columns > 4096;
    // The processor fetches rows by itself if they follow each other, and many columns hide the wait.
    product.far_a = !pack_a && part.a.across == 1 && part.a.down > part.a.columns &&
                    part.out.columns <= 128 && part.out.rows > 8 * kBand;
    Lookahead next_a(pace_of(gemm));
    if (pack_a && top + band < gemm.out.rows) {
      next_a.add(gemm.a.block(top + band, band, 0, gemm.a.columns));
      product.lookahead = &next_a;
    }
    if (pack_a) {
      const Matrix<T> packed{memory, part.a.rows, part.a.columns, a_pitch};
      copy_matrix(packed, part.a);
      product.a = packed;
    }
    if (stage_out) {
      product.out = {memory + kBand * a_pitch, part.out.rows, part.out.columns,
                     padded_width<T>(part.out.columns)};
      if (part.addend.data) {
        copy_matrix(product.out, part.addend);
        product.addend = product.out;
      }
    }
    multiply(product);
    if (stage_out) copy_matrix<T>(part.out, product.out);
  }
}

template <class T>
void multiply_blocks(const Gemm<T>& gemm, T* memory) {
  const bool pack_a = needs_packed_a(gemm), pack_b = needs_packed_b(gemm), long_sum = is_long_sum(gemm);
  const Index k = gemm.a.columns, depth = even_piece(k, most_depth(gemm), 16);
  const Index unit = panel_width<T>(),
              elements = (pack_a ? blocking().wide_bytes : blocking().bytes) / sizeof(T);
  const Index width =
      even_piece(gemm.out.columns, std::min(elements / depth, kMostColumns) / unit * unit, unit);
  for (Index left = 0; left < gemm.out.columns; left += width) {
    const Gemm<T> strip = gemm.block(0, gemm.out.rows, left, width);
    for (Index first = 0; first < k; first += depth) {
      Gemm<T> part = strip;
      part.a = strip.a.block(0, strip.a.rows, first, depth);
      part.b = strip.b.block(first, depth, 0, width);
      if (first > 0) part.addend = part.out, part.beta = 1;
      const Panels<T> b = pack_b ? pack(part.b, memory) : panels_in_place(part.b.data, part.b.down);
      const bool deeper = first + depth < k, is_last = !deeper && left + width >= gemm.out.columns;
      const Index wanted = depth * ((long_sum ? part.out.rows : 0) + width + 64 / sizeof(T));
      Lookahead next_b(long_sum ? lines_per_tile(part, wanted)
                                : std::min(lines_per_tile(part, wanted), pace_of(part)));
      if (deeper && long_sum) next_b.add(gemm.a.block(0, gemm.a.rows, first + depth, depth));
      if (!is_last && (long_sum || pack_b)) {
        next_b.add(deeper ? gemm.b.block(first + depth, depth, left, width)
                          : gemm.b.block(0, depth, left + width, width));
      }
      multiply_block(part, b, pack_a, is_last ? gemm.next : &next_b, memory + depth * width);
    }
  }
}

template <class T>
bool is_dot_products(const Gemm<T>& gemm) {
  const Index most_columns = gemm.a.columns < kLongDot ? 1 : 3;
  return gemm.out.columns <= most_columns && gemm.a.across == 1 && gemm.b.down == 1;
}

template <class T>
void store_dot(const Gemm<T>& gemm, Index row, Index column, T dot) {
  const Matrix<const T>& addend = gemm.addend;
  const T added = addend.data ? gemm.beta * addend.data[row * addend.down + column * addend.across] : 0;
  gemm.out.data[row * gemm.out.down + column * gemm.out.across] = gemm.alpha * dot + added;
}

/// Four rows side by side, since each step of one sum waits for the one before.
template <class T>
void multiply_short_dots(const Gemm<T>& gemm) {
  using Four = VectorOf<T, 4>;
  const Index k = gemm.a.columns, whole = k - k % 4;
  for (Index top = 0; top < gemm.out.rows; top += 4) {
    const T* rows[4];
    typename Four::Type totals[4] = {};
    unrolled<4>([&](int n) { rows[n] = gemm.a.data + std::min(top + n, gemm.out.rows - 1) * gemm.a.down; });
    for (Index i = 0; i < whole; i += 4)
      unrolled<4>([&](int n) { totals[n] += Four::at(rows[n] + i) * Four::at(gemm.b.data + i); });
    unrolled<4>([&](int n) {
      T dot = (totals[n][0] + totals[n][2]) + (totals[n][1] + totals[n][3]);
      for (Index i = whole; i < k; ++i) dot += rows[n][i] * gemm.b.data[i];
      if (top + n < gemm.out.rows) store_dot(gemm, top + n, 0, dot);
    });
  }
}

/// A matrix times one vector or a few, which would leave most lanes of a panel empty.
template <class T>
void multiply_dots(const Gemm<T>& gemm) {
  vectorized_for<T>([gemm](auto) {
    if (gemm.a.columns < kLongDot) return multiply_short_dots(gemm);
    for (Index row = 0; row < gemm.out.rows; ++row) {
      for (Index column = 0; column < gemm.out.columns; ++column) {
        const T *a = gemm.a.data + row * gemm.a.down, *b = gemm.b.data + column * gemm.b.across;
        store_dot(gemm, row, column,
                  portable::sum(Lanes(), gemm.a.columns, [&](Index i) { return a[i] * b[i]; }));
      }
    }
  });
}

template <class T>
void multiply_alone(const Gemm<T>& gemm, const Matrix<T>& scratch) {
  const Gemm<T> other = gemm.transposed();
  if (is_dot_products(gemm) || is_dot_products(other))
    return multiply_dots(is_dot_products(gemm) ? gemm : other);
  const Index columns = gemm.out.columns, whole = columns - columns % panel_width<T>();
  if (gemm.out.rows <= 6 && gemm.b.across == 1 && needs_packed_b(gemm) && whole >= 128) {
    // So few rows do not pay for a copy of `b`, which only its ragged end needs.
    multiply_alone(gemm.block(0, gemm.out.rows, 0, whole), scratch);
    return multiply_alone(gemm.block(0, gemm.out.rows, whole, columns - whole), scratch);
  }
  multiply_blocks(cost_of(other) < cost_of(gemm) ? other : gemm, scratch.row(thread_number()));
}

/// Of `threads` shares, how many to cut the rows into so that each reads as little as it can.
Index row_shares(Index threads, Index rows, Index columns) {
  // Rows count for more: other kernels split by rows too, so those are in their thread's cache.
  const auto reads = [&](Index shares) { return 2 * rows / shares + columns / (threads / shares); };
  Index best = 1;
  for (Index shares = 2; shares <= threads; ++shares) {
    if (threads % shares == 0 && reads(shares) <= reads(best)) best = shares;
  }
  return best;
}

template <class T>
Index threads_of(const Gemm<T>& gemm) {
  return threads_for(gemm.out.rows * gemm.out.columns, ceil_div(gemm.a.columns, 8));
}

/// Whether threads should share the sum, as for a weight's gradient over many rows. Each then reads only the
/// rows that other kernels gave it too. A layer's forward is shared by the rows of its weight instead, if
/// there are enough, as the optimizer's step is.
template <class T>
bool shares_depth(const Gemm<T>& gemm, Index threads) {
  const bool has_weight_rows = gemm.b.down == 1 && gemm.out.columns >= threads * panel_width<T>();
  return threads > 1 && has_plain_rows(gemm.out) && !has_weight_rows &&
         threads * std::max(gemm.out.rows, gemm.out.columns) <= gemm.a.columns;
}

template <class T>
void multiply_by_depth(const Gemm<T>& gemm, Index threads, const Matrix<T>& scratch) {
  const Index m = gemm.out.rows, n = gemm.out.columns, k = gemm.a.columns;
  const Matrix<T> partials = scratch.block(0, threads, scratch_for_blocks(), m * n);
  each_share(threads, [&](Index share) {
    const Index first = k * share / threads, depth = k * (share + 1) / threads - first;
    Gemm<T> part = gemm;
    part.a = gemm.a.block(0, m, first, depth);
    part.b = gemm.b.block(first, depth, 0, n);
    part.next = nullptr;
    if (share > 0) part.out = {partials.row(share), m, n, n}, part.addend = {};
    multiply_alone(part, scratch);
  });
  parallel_for(m, threads * n, [&](Index begin, Index end) {
    vectorized_for<T>([=, out = gemm.out](auto) {
      for (Index row = begin; row < end; ++row) {
        for (Index share = 1; share < threads; ++share) {
          const T* partial = partials.row(share) + row * n;
          Lanes().each(n, [&](Index c) { out.data[row * out.down + c] += partial[c]; });
        }
      }
    });
  });
}

}  // namespace

template <class T>
Index Gemm<T>::scratch_size() const {
  return scratch_for_blocks() + (shares_depth(*this, threads_of(*this)) ? out.rows * out.columns : 0);
}

template <class T>
void Gemm<T>::run(const Matrix<T>& scratch) const {
  const Index threads = threads_of(*this);
  if (threads == 1) return multiply_alone(*this, scratch);
  if (shares_depth(*this, threads)) return multiply_by_depth(*this, threads, scratch);
  const Index down = row_shares(threads, out.rows, out.columns), across = threads / down;
  const Index height = ceil_div(out.rows, down), width = padded_width<T>(ceil_div(out.columns, across));
  each_share(threads, [&](Index share) {
    const Index top = share / across * height, left = share % across * width;
    if (top < out.rows && left < out.columns) multiply_alone(block(top, height, left, width), scratch);
  });
}

template struct Gemm<float>;
template struct Gemm<double>;

}  // namespace culprit::kernels::cpu
