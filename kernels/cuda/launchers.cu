// The generic launchers, under which the portable bodies run on a GPU.
#include <cub/device/device_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "kernels/cuda/own_kernels.h"
#include "kernels/cuda/queue.h"
#include "kernels/cuda/sum_columns.cuh"

namespace culprit::kernels::cuda {

constexpr int kWarpThreads = Grid::kWarpThreads;
constexpr int kMostWarps = Grid::kBlockThreads / kWarpThreads;

/// A block of whole warps that shares one row. Every member must reach each fold.
struct Team {
  template <class F>
  __device__ void each(Index n, F f) const {
    for (Index i = threadIdx.x; i < n; i += blockDim.x) f(i);
  }

  /// As each(), but it calls take(i, f(i)) only after several f, whose loads can then be under way at once.
  template <class F, class Take>
  __device__ void each_in_batches(Index n, F f, Take take) const {
    constexpr int kBatch = 4;
    const Index step = blockDim.x;
    Index i = threadIdx.x;
    for (; i + (kBatch - 1) * step < n; i += kBatch * step) {
      decltype(f(i)) values[kBatch];
      CULPRIT_UNROLL
      for (int k = 0; k < kBatch; ++k) values[k] = f(i + k * step);
      CULPRIT_UNROLL
      for (int k = 0; k < kBatch; ++k) take(i + k * step, values[k]);
    }
    for (; i < n; i += step) take(i, f(i));
  }

  template <class T, class F>
  __device__ void transform(Index n, T* out, F f) const {
    each_in_batches(n, f, [&](Index i, T value) { out[i] = value; });
  }

  /// Within warps and then across them, so the order depends only on the size of the block.
  template <class T, class F, class Combine>
  __device__ T fold(Index n, T identity, F f, Combine combine) const {
    using WarpReduce = cub::WarpReduce<T>;
    __shared__ typename WarpReduce::TempStorage storage[kMostWarps];
    __shared__ cub::Uninitialized<T> totals[kMostWarps];

    T total = identity;
    each_in_batches(n, f, [&](Index, T value) { total = combine(total, value); });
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

  __device__ void barrier() const { __syncthreads(); }
  __device__ bool leads() const { return threadIdx.x == 0; }
};

__device__ inline Index first_item() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline Index item_stride() { return Index{gridDim.x} * blockDim.x; }

// A body is read where it lies, in constant memory. The launch bounds make it fit a block's registers.

template <class Body>
__global__ void __launch_bounds__(Grid::kBlockThreads) for_each(const __grid_constant__ Loop<Body> loop) {
  for (Index i = first_item(); i < loop.count; i += item_stride()) loop.body(i);
}

template <class Body>
__global__ void __launch_bounds__(Grid::kBlockThreads) for_each_row(const __grid_constant__ Loop<Body> loop) {
  Team team;
  for (Index row = blockIdx.x; row < loop.count; row += gridDim.x) loop.body(row, team);
}

template <class Body>
__global__ void __launch_bounds__(Grid::kBlockThreads)
    for_each_in_batch(const __grid_constant__ Batch batch) {
  int index = 0;
  for (int step = Batch::kMostLoops / 2; step > 0; step /= 2) {
    if (index + step < batch.count && blockIdx.x >= batch.starts[index + step]) index += step;
  }
  const Loop<Body>& loop = batch.loop<Body>(index);
  const Index stride = Index{batch.starts[index + 1] - batch.starts[index]} * blockDim.x;
  for (Index i = first_item() - Index{batch.starts[index]} * blockDim.x; i < loop.count; i += stride)
    loop.body(i);
}

struct RangeCheck {
  Index count;
  portable::OutOfRange out_of_range;
  Flags* flags;
};

/// Named as kRangeCheckKernel says, which is how the launch probe knows it.
extern "C" __global__ void __launch_bounds__(Grid::kBlockThreads)
    culprit_check_range(const __grid_constant__ RangeCheck check) {
  for (Index i = first_item(); i < check.count; i += item_stride()) {
    if (!check.out_of_range(i)) continue;
    atomicMin(&check.flags->first_offender, static_cast<unsigned long long>(i));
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
    if (count > 0) launch(cuda::for_each<Body>, Grid::of_items(count), {count, body});
  }

  template <class Body>
  void for_each_row(Index rows, Index width, const Body& body) {
    if (rows > 0) launch(cuda::for_each_row<Body>, Grid::of_rows(rows, width), {rows, body});
  }

  template <class Body>
  void for_each_in_batch(Index count, const Body& body, const portable::Footprint& footprint) {
    queue_.commands.launch_in_batch(reinterpret_cast<const void*>(cuda::for_each_in_batch<Body>),
                                    Loop<Body>{count, body}, footprint);
  }

  template <class Term, class Finish>
  void sum_columns(Index rows, Index width, const Term& term, const Finish& finish) {
    const ColumnGrid grid(rows, width);
    portable::Staging staging(backend());
    float* parts = staging.scratch<float>(grid.strips * grid.bands * grid.strip_width * portable::kPacket);
    launch(cuda::sum_columns<Term, Finish>, grid.grid(),
           {term, finish, rows, width, grid, reinterpret_cast<portable::Floats*>(parts), queue_.tickets});
  }

  void check_range(Index count, const portable::OutOfRange& out_of_range) {
    launch(culprit_check_range, Grid::of_items(count), {count, out_of_range, queue_.flags});
  }

  void sort(SortEntry* entries, Index count) {
    const auto sort_in = [entries, count, stream = queue_.commands.stream()](void* scratch,
                                                                             std::size_t bytes) {
      check_launch(cub::DeviceMergeSort::SortKeys(scratch, bytes, entries, count, Ascending{}, stream));
      return bytes;
    };
    const std::size_t bytes = sort_in(nullptr, 0);
    portable::Staging staging(backend());
    void* scratch = staging.scratch(DType::UInt8, {static_cast<Index>(bytes)}).data;
    queue_.commands.call(Identity(Call::Sort, entries, count, scratch), [=] {
      sort_in(scratch, bytes);
      return true;
    });
  }

 private:
  template <class Argument>
  void launch(void (*kernel)(Argument), Grid grid, const std::type_identity_t<Argument>& argument) {
    queue_.commands.launch(reinterpret_cast<const void*>(kernel), grid, argument);
  }

  const Queue& queue_;
};

void launch_own(const Queue& queue, const Kernel& kernel) {
  Device device(queue);
  std::visit([&](const auto& alternative) { run_own(device, alternative); }, kernel);
}

}  // namespace culprit::kernels::cuda
