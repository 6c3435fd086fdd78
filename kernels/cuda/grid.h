#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace culprit::kernels::cuda {

/// The shape of a launch. It follows from the work alone, so that all GPUs sum in the same order.
struct Grid {
  static constexpr std::int64_t kWarpThreads = 32;
  static constexpr std::int64_t kBlockThreads = 256;
  static constexpr std::int64_t kMostBlocks = 1 << 13;

  /// The threads stride over the items: thread t takes t, t + threads, and so on.
  static Grid of_items(std::int64_t items) {
    return {std::clamp<std::int64_t>((items + kBlockThreads - 1) / kBlockThreads, 1, kMostBlocks),
            kBlockThreads};
  }
  /// A block of whole warps for each row. Where rows alone fill the GPU, fewer warps share one.
  static Grid of_rows(std::int64_t rows, std::int64_t width) {
    const std::int64_t work_of_a_warp = rows >= kMostBlocks ? 2048 : 512;
    return {std::min(rows, kMostBlocks),
            kWarpThreads * std::clamp<std::int64_t>(width / work_of_a_warp, 1, kBlockThreads / kWarpThreads)};
  }

  std::int64_t block_of(std::int64_t item) const { return item / threads % blocks; }
  std::int64_t thread_of(std::int64_t item) const { return item % threads; }

  std::int64_t blocks, threads;
};

/// How blocks share the sums of a matrix's columns: each takes a strip of columns, in one band of rows.
struct ColumnGrid {
  static constexpr int kWidestStrip = 8;
  /// What a large GPU runs at once. Only below this is a strip cut into bands.
  static constexpr std::int64_t kBusyBlocks = 384;

  ColumnGrid(std::int64_t rows, std::int64_t width)
      : strip_width(std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(width), kWidestStrip)),
        strips((width + strip_width - 1) / strip_width),
        bands(std::max<std::int64_t>(
            1, std::min(rows * strip_width / (4 * Grid::kBlockThreads), kBusyBlocks / strips))) {}

  Grid grid() const { return {strips * bands, Grid::kBlockThreads}; }

  std::int64_t strip_width, strips, bands;
};

}  // namespace culprit::kernels::cuda
