#include "kernels/cpu/panels.h"

#include <algorithm>

#include "kernels/cpu/vector.h"

namespace culprit::kernels::cpu {
namespace {

/// AVX-512 has twice the registers.
constexpr int vectors_per_panel(int vector_floats) { return vector_floats == 16 ? 4 : 2; }

template <class T>
constexpr int lanes_of(int vector_floats) {
  return vector_floats * static_cast<int>(sizeof(float)) / static_cast<int>(sizeof(T));
}

/// Writes a tile that ends within a vector.
template <class T>
[[gnu::noinline]] void store_edge(const Matrix<T>& out, const T* sums, Index pitch, const T* addend,
                                  Index addend_down, T beta) {
  for (Index r = 0; r < out.rows; ++r) {
    T* to = out.data + r * out.down;
    const T* from = sums + r * pitch;
    if (addend) {
      Lanes().each(out.columns, [&](Index c) { to[c] = from[c] + beta * addend[r * addend_down + c]; });
    } else {
      std::copy_n(from, out.columns, to);
    }
  }
}

/// kRows by kVectors of the result, summed in registers. `width` is how many of its columns exist.
template <int kLanes, int kRows, int kVectors, class T>
void multiply_tile(const PanelProduct<T>& product, Index top, Index left, const T* b, Index width) {
  using Vector = VectorOf<T, kLanes>;
  typename Vector::Type sums[kRows][kVectors];
  const auto each_sum = [&](auto f) {
    unrolled<kRows>([&](int r) { unrolled<kVectors>([&](int v) { f(r, v); }); });
  };
  each_sum([&](int r, int v) { sums[r][v] = typename Vector::Type{}; });

  const Index down = product.a.down, across = product.a.across, b_down = product.b.down;
  const T* a = product.a.data + top * down;
  const Index steps = product.a.columns;
  if (steps <= 0) __builtin_unreachable();
#pragma GCC unroll 2
  for (Index step = 0; step < steps; ++step) {
    each_sum([&](int r, int v) { sums[r][v] += a[r * down] * Vector::at(b + v * kLanes); });
    a += across;
    b += b_down;
  }

  if (product.alpha != 1) each_sum([&](int r, int v) { sums[r][v] *= product.alpha; });
  T* out = product.out.data + top * product.out.down + left;
  const T* addend = product.addend.data ? product.addend.data + top * product.addend.down + left : nullptr;
  const Index out_down = product.out.down, addend_down = product.addend.down;
  const T beta = product.beta;
  if (width == kVectors * kLanes) {
    if (addend)
      each_sum([&](int r, int v) { sums[r][v] += beta * Vector::at(addend + r * addend_down + v * kLanes); });
    return each_sum([&](int r, int v) { Vector::at(out + r * out_down + v * kLanes) = sums[r][v]; });
  }
  T spilled[kRows][kVectors * kLanes];
  each_sum([&](int r, int v) { Vector::at(spilled[r] + v * kLanes) = sums[r][v]; });
  store_edge(Matrix<T>{out, kRows, width, out_down}, spilled[0], kVectors * kLanes, addend, addend_down,
             beta);
}

/// Starts to fetch a cache line from each of kRows rows, which need not exist. GCC would drop a call to this,
/// as one without effect.
template <int kRows, class T>
[[gnu::always_inline]] inline void fetch_column(const T* first, Index down) {
  for (int r = 0; r < kRows; ++r) __builtin_prefetch(first + r * down, 0, 2);
}

/// kRows rows of the result. Those of `a` stay in the first-level cache while the panels stream by.
template <int kFloats, int kRows, class T>
void multiply_rows(const PanelProduct<T>& product, Index top) {
  constexpr int kLanes = lanes_of<T>(kFloats), kVectors = vectors_per_panel(kFloats);
  constexpr Index kLine = 64 / sizeof(T);
  const T* b = product.b.data;
  Index fetched = 0;
  for (Index left = 0; left < product.out.columns; left += kVectors * kLanes, b += product.b.next) {
    const Index width = std::min<Index>(kVectors * kLanes, product.out.columns - left);
    if (product.lookahead) product.lookahead->fetch();
    if (product.far_a) {
      // The next rows arrive in step with these rows' tiles.
      for (; fetched * product.out.columns < (left + width) * product.a.columns; fetched += kLine)
        fetch_column<kRows>(product.a.data + (top + kRows) * product.a.down + fetched, product.a.down);
    }
    for (Index column = left; product.far_out && column < left + width; column += kLine)
      fetch_column<kRows>(product.out.data + (top + kRows) * product.out.down + column, product.out.down);
    if (width > (kVectors - 1) * kLanes) {
      multiply_tile<kLanes, kRows, kVectors>(product, top, left, b, width);
    } else if (width <= kLanes) {
      multiply_tile<kLanes, kRows, 1>(product, top, left, b, width);
    } else if constexpr (kVectors == 4) {
      width <= 2 * kLanes ? multiply_tile<kLanes, kRows, 2>(product, top, left, b, width)
                          : multiply_tile<kLanes, kRows, 3>(product, top, left, b, width);
    }
  }
}

template <int kRows, class T>
void multiply_bands(const PanelProduct<T>& product, Index& top, Index count) {
  if (count == 0) return;
  vectorized([&product, first = top, count]<int kFloats>(Width<kFloats>) {
    for (Index band = 0; band < count; ++band) multiply_rows<kFloats, kRows>(product, first + band * kRows);
  });
  top += count * kRows;
}

}  // namespace

template <class T>
Index panel_width() {
  return lanes_of<T>(vector_width()) * vectors_per_panel(vector_width());
}

template <class T>
Index padded_width(Index columns) {
  const Index lanes = lanes_of<T>(vector_width());
  return portable::ceil_div(columns, lanes) * lanes;
}

template <class T>
Panels<T> pack(const Matrix<const T>& matrix, T* memory) {
  const Index width = panel_width<T>(), next = matrix.rows * width;
  const Index whole = matrix.across == 1 ? matrix.columns / width : 0;
  vectorized([=]<int kFloats>(Width<kFloats>) {
    using Vector = VectorOf<T, lanes_of<T>(kFloats)>;
    for (Index row = 0; row < matrix.rows; ++row) {
      for (Index panel = 0; panel < whole; ++panel) {
        unrolled<vectors_per_panel(kFloats)>([&](int v) {
          const Index lane = v * lanes_of<T>(kFloats);
          Vector::at(memory + panel * next + row * width + lane) =
              Vector::at(matrix.data + row * matrix.down + panel * width + lane);
        });
      }
    }
  });
  for (Index panel = whole; panel * width < matrix.columns; ++panel) {
    const Matrix<const T> part = matrix.block(0, matrix.rows, panel * width, width);
    // Stale subnormals in the spare lanes could be slow.
    if (part.columns < width) std::fill_n(memory + panel * next, next, T(0));
    copy_matrix(Matrix<T>{memory + panel * next, part.rows, part.columns, width}, part);
  }
  return {memory, width, next};
}

template <class T>
void multiply(const PanelProduct<T>& product) {
  const Index rows = product.out.rows;
  Index top = 0;
  // Two rows alone cannot keep the multipliers busy, so eight are split evenly.
  multiply_bands<6>(product, top, rows / 6 - (rows > 6 && rows % 6 == 2));
  multiply_bands<4>(product, top, (rows - top) / 4);
  multiply_bands<3>(product, top, (rows - top) / 3);
  multiply_bands<1>(product, top, rows - top);
}

template Index panel_width<float>();
template Index panel_width<double>();
template Index padded_width<float>(Index);
template Index padded_width<double>(Index);
template Panels<float> pack(const Matrix<const float>&, float*);
template Panels<double> pack(const Matrix<const double>&, double*);
template void multiply(const PanelProduct<float>&);
template void multiply(const PanelProduct<double>&);

}  // namespace culprit::kernels::cpu
