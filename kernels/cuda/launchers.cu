// The generic launchers, under which the portable bodies run on a GPU.
#include <cub/device/device_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "kernels/cuda/own_kernels.h"
#include "kernels/cuda/queue.h"

namespace culprit::kernels::cuda {

constexpr int kWarpThreads = Grid::kWarpThreads;
constexpr int kMostWarps = Grid::kBlockThreads / kWarpThreads;

/// A block of whole warps that shares one row. Every member must reach each fold.
struct Team {
  template <class F>
  __device__ void each(Index n, F f) const {
    for (Index i = threadIdx.x; i < n; i += blockDim.x) f(i);
  }

  /// Within warps and then across them, so the order depends only on the size of the block.
  template <class T, class F, class Combine>
  __device__ T fold(Index n, T identity, F f, Combine combine) const {
    using WarpReduce = cub::WarpReduce<T>;
    __shared__ typename WarpReduce::TempStorage storage[kMostWarps];
    __shared__ cub::Uninitialized<T> totals[kMostWarps];

    T total = identity;
    for (Index i = threadIdx.x; i < n; i += blockDim.x) total = combine(total, f(i));
    const unsigned warp = threadIdx.x / kWarpThreads;
    total = WarpReduce(storage[warp]).Reduce(total, combine);
    if (threadIdx.x % kWarpThreads == 0) totals[warp].Alias() = total;
    __syncthreads();
    total = totals[0].Alias();
    for (unsigned other = 1; other < blockDim.x / kWarpThreads; ++other) {
      total = combine(total, totals[other].Alias());
    }
    __syncthreads();  // The next fold reuses `totals`.
    return total;
  }

  __device__ bool leads() const { return threadIdx.x == 0; }
};

__device__ inline Index first_item() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline Index item_stride() { return Index{gridDim.x} * blockDim.x; }

// A body is read where it lies, in constant memory. The launch bounds make it fit a block's registers.

template <class Body>
__global__ void __launch_bounds__(Grid::kBlockThreads)
    for_each(Index count, const __grid_constant__ Body body) {
  for (Index i = first_item(); i < count; i += item_stride()) body(i);
}

template <class Body>
__global__ void __launch_bounds__(Grid::kBlockThreads)
    for_each_row(Index rows, const __grid_constant__ Body body) {
  Team team;
  for (Index row = blockIdx.x; row < rows; row += gridDim.x) body(row, team);
}

/// Named as kRangeCheckKernel says, which is how the launch probe knows it.
extern "C" __global__ void __launch_bounds__(Grid::kBlockThreads)
    culprit_check_range(Index count, const __grid_constant__ portable::OutOfRange out_of_range,
                        Flags* flags) {
  for (Index i = first_item(); i < count; i += item_stride()) {
    if (!out_of_range(i)) continue;
    atomicMin(&flags->first_offender, static_cast<unsigned long long>(i));
    return;
  }
}

struct Ascending {
  __device__ bool operator()(const SortEntry& a, const SortEntry& b) const { return a < b; }
};

class Device {
 public:
  using Team = cuda::Team;
  static constexpr bool kManyThreads = true;

  explicit Device(const Queue& queue) : queue_(queue) {}

  Backend& backend() { return queue_.backend; }
  int* non_finite_flag() { return &queue_.flags->non_finite; }

  template <class Body>
  void for_each(Index count, Index /*cost*/, const Body& body) {
    if (count == 0) return;
    const Grid grid = Grid::of_items(count);
    cuda::for_each<<<grid.blocks, grid.threads, 0, queue_.stream>>>(count, body);
    check_launch(cudaGetLastError());
  }

  template <class Body>
  void for_each_row(Index rows, Index width, const Body& body) {
    if (rows == 0) return;
    const Grid grid = Grid::of_rows(rows, width);
    cuda::for_each_row<<<grid.blocks, grid.threads, 0, queue_.stream>>>(rows, body);
    check_launch(cudaGetLastError());
  }

  void check_range(Index count, const portable::OutOfRange& out_of_range) {
    const Grid grid = Grid::of_items(count);
    culprit_check_range<<<grid.blocks, grid.threads, 0, queue_.stream>>>(count, out_of_range, queue_.flags);
    check_launch(cudaGetLastError());
  }

  void sort(SortEntry* entries, Index count) {
    std::size_t bytes = 0;
    check_launch(cub::DeviceMergeSort::SortKeys(nullptr, bytes, entries, count, Ascending{}, queue_.stream));
    portable::Staging staging(backend());
    void* scratch = staging.scratch(DType::UInt8, {static_cast<Index>(bytes)}).data;
    check_launch(cub::DeviceMergeSort::SortKeys(scratch, bytes, entries, count, Ascending{}, queue_.stream));
  }

 private:
  const Queue& queue_;
};

void launch_own(const Queue& queue, const Kernel& kernel) {
  Device device(queue);
  std::visit([&](const auto& alternative) { run_own(device, alternative); }, kernel);
}

}  // namespace culprit::kernels::cuda
