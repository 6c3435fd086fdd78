// Sums the columns of a matrix of packets in one launch. Each block sums its part, and the last of a strip
// to finish sums the parts, always in the same order.
#pragma once

#include "kernels/cuda/grid.h"
#include "kernels/portable/folds.h"

namespace culprit::kernels::cuda {

template <class Term, class Finish>
struct ColumnSums {
  Term term;
  Finish finish;
  portable::Index rows, width;
  ColumnGrid grid;
  portable::Floats* parts;  ///< [strips, bands, strip_width]
  unsigned* tickets;        ///< For each strip, how many of its blocks have finished. They return to 0.
};

/// The sum of f(i) for i from `first` to `end` by `step`, with several loads under way at a time.
template <class F>
__device__ portable::Floats sum_by_steps(portable::Index first, portable::Index end, portable::Index step,
                                         F f) {
  portable::Floats total{};
  for (; first + 3 * step < end; first += 4 * step)
    total = total + ((f(first) + f(first + step)) + (f(first + 2 * step) + f(first + 3 * step)));
  for (; first < end; first += step) total = total + f(first);
  return total;
}

/// Sums over the threads of a block that share a column. Thread i gets the sum for lane i of the strip.
__device__ inline float sum_over_block(portable::Floats share, unsigned strip_width) {
  constexpr int kWarps = Grid::kBlockThreads / Grid::kWarpThreads;
  __shared__ portable::Floats by_warp[kWarps][ColumnGrid::kWidestStrip];
  for (unsigned distance = strip_width; distance < Grid::kWarpThreads; distance *= 2)
    share = share +
            portable::Floats::of([&](int lane) { return __shfl_xor_sync(~0U, share.lanes[lane], distance); });
  const unsigned place = threadIdx.x % Grid::kWarpThreads;
  if (place < strip_width) by_warp[threadIdx.x / Grid::kWarpThreads][place] = share;
  __syncthreads();
  float total = 0;
  if (threadIdx.x < strip_width * portable::kPacket) {
    for (const auto& warp : by_warp)
      total += warp[threadIdx.x / portable::kPacket].lanes[threadIdx.x % portable::kPacket];
  }
  return total;
}

template <class Term, class Finish>
__global__ void __launch_bounds__(Grid::kBlockThreads)
    sum_columns(const __grid_constant__ ColumnSums<Term, Finish> sums) {
  using portable::Index, portable::kPacket;
  const unsigned across = sums.grid.strip_width, strips = sums.grid.strips, bands = sums.grid.bands;
  const unsigned strip = blockIdx.x % strips, band = blockIdx.x / strips;
  const unsigned x = threadIdx.x % across, y = threadIdx.x / across, down = blockDim.x / across;
  const Index column = Index{strip} * across + x, rows = column < sums.width ? sums.rows : 0;
  const bool has_lane = threadIdx.x < across * kPacket;

  const auto term_in = [&](Index line) {
    return sums.term(portable::Cell{line * sums.width + column, line, column});
  };
  float total = sum_over_block(sum_by_steps(band * down + y, rows, bands * down, term_in), across);
  if (bands > 1) {
    portable::Floats* parts = sums.parts + strip * bands * across;
    if (has_lane) parts[band * across + threadIdx.x / kPacket].lanes[threadIdx.x % kPacket] = total;
    __threadfence();
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(&sums.tickets[strip], bands - 1) == bands - 1))
      return;
    __threadfence();
    total =
        sum_over_block(sum_by_steps(y, bands, down, [&](Index i) { return parts[i * across + x]; }), across);
  }
  const Index lane = Index{strip} * across * kPacket + threadIdx.x;
  if (has_lane && lane < sums.width * kPacket) sums.finish(lane, total);
}

}  // namespace culprit::kernels::cuda
