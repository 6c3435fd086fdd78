#include "kernels/portable/indexing.h"

#include <numeric>

#include "kernels/cpu/blocks.h"
#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {
namespace {

/// `order` has room for the whole line; its first `kept` entries come out sorted.
template <class T>
void sort_line(const T* line, Index* order, Index length, Index kept, bool descending) {
  const auto precedes = [&](Index i, Index j) {
    const T first = line[descending ? j : i], second = line[descending ? i : j];
    return portable::sorts_before(first, second) || (i < j && !portable::sorts_before(second, first));
  };
  std::iota(order, order + length, 0);
  if (kept < length / 8) return std::partial_sort(order, order + kept, order + length, precedes);
  std::sort(order, order + length, precedes);
}

}  // namespace

void run(Device& device, const Gather& kernel) { portable::run(device, kernel); }
void run(Device& device, const Scatter& kernel) { portable::run(device, kernel); }
void run(Device& device, const SearchSorted& kernel) { portable::run(device, kernel); }

void run(Device& device, const Sort& kernel) {
  if (kernel.indices.numel() == 0) return;
  const Index length = kernel.in.shape[kernel.axis], kept = kernel.indices.shape[kernel.axis];
  portable::with_number_type(kernel.in.dtype, [&]<class T>(T) {
    portable::Staging staging(device.backend());
    const T* in = staging.read<T>(with_last(kernel.in, kernel.axis));
    Index* indices = staging.write<Index>(with_last(kernel.indices, kernel.axis));
    Index* orders = staging.scratch<Index>(kernel.in.numel());
    parallel_for(kernel.in.numel() / length, 64 * length, [&](Index first, Index last) {
      Index* order = orders + first * length;
      for (Index row = first; row < last; ++row) {
        sort_line(in + row * length, order, length, kept, kernel.descending);
        std::copy_n(order, kept, indices + row * kept);
      }
    });
    staging.finish();
  });
  if (kernel.values) run(device, Gather{kernel.values, kernel.in, kernel.indices, kernel.axis});
}

void run(Device& device, const Nonzero& kernel) {
  portable::Staging staging(device.backend());
  Index* next = staging.write<Index>(kernel.out);
  const Index* end = next + kernel.out.numel();
  const Blocks<double> in(kernel.in);
  double buffer[kBlock];
  each_block(0, kernel.in.numel(), [&](Index first, Index count) {
    const double* values = in.read(first, count, buffer);
    for (Index i = 0; i < count && next != end; ++i) {
      *next = first + i;
      next += values[i] != 0;
    }
  });
  staging.finish();
}

}  // namespace culprit::kernels::cpu
