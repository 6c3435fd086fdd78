#include "kernels/cpu/blocks.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/matrix.h"
#include "kernels/portable/elementwise.h"

namespace culprit::kernels::cpu {
namespace {

/// Takes the copies of floats that change which axis is innermost, such as those to and from channels-last.
bool copy_by_transposing(const Copy& copy) {
  const Array in = coalesced(copy.in);
  if (in.dtype != DType::Float32 || copy.out.dtype != in.dtype || !is_contiguous(copy.out)) return false;
  const int last = in.rank() - 1,
            inner = std::find(in.strides.begin(), in.strides.end(), 1) - in.strides.begin();
  if (inner >= last || in.strides[last] == 0) return false;

  const Array out = contiguous_array(copy.out.data, in.dtype, in.shape);
  const auto corners = [&](const Array& array) { return narrowed(narrowed(array, last, 0, 1), inner, 0, 1); };
  const portable::View from(corners(in)), to(corners(out));
  constexpr Index kRows = 256;
  const Index rows = in.shape[last], columns = in.shape[inner], bands = portable::ceil_div(rows, kRows);
  parallel_for(corners(in).numel() * bands, 2 * std::min(rows, kRows) * columns, [&](Index first, Index end) {
    for (Index task = first; task < end; ++task) {
      const Index top = task % bands * kRows;
      const Index height = std::min(kRows, rows - top);
      copy_matrix<float>(
          {to.address<float>(task / bands) + top, height, columns, 1, out.strides[inner]},
          {from.address<float>(task / bands) + top * in.strides[last], height, columns, in.strides[last], 1});
    }
  });
  return true;
}

template <class T>
void copy_through(const Copy& copy) {
  const Blocks<T> out(copy.out), in(copy.in);
  parallel_for(copy.out.numel(), 2, [&](Index begin, Index end) {
    T buffer[kBlock];
    const auto move = [&](Index first, Index n) {
      out.write(first, n, in.read(first, n, out.place(first, buffer)));
    };
    if (out.is_plain()) return move(begin, end - begin);
    each_block(begin, end, move);
  });
}

}  // namespace

void run(Device& /*device*/, const Copy& kernel) {
  const Index count = kernel.out.numel();
  if (count == 0) return;
  const Copy copy = portable::normalized(kernel);
  if (copy.in.dtype == copy.out.dtype && is_contiguous(copy.in) && is_contiguous(copy.out)) {
    return parallel_for(count, 1, [&](Index first, Index last) {
      const std::size_t bytes = size_of(copy.in.dtype);
      std::memmove(static_cast<std::byte*>(copy.out.data) + first * bytes,
                   static_cast<const std::byte*>(copy.in.data) + first * bytes, (last - first) * bytes);
    });
  }
  if (copy_by_transposing(copy)) return;
  if (copy.in.dtype == copy.out.dtype && size_of(copy.in.dtype) == 1) return copy_through<std::uint8_t>(copy);
  // Floats hold a byte exactly, and theirs are the fastest loops, but for the one that makes int64.
  const bool bytes_in = copy.in.dtype <= DType::UInt8 && copy.out.dtype != DType::Int64;
  const DType through = is_floating(copy.in.dtype) ? copy.in.dtype
                        : bytes_in                 ? DType::Float32
                                                   : copy.out.dtype;
  portable::with_number_type(through, [&]<class T>(T) { copy_through<T>(copy); });
}

void run(Device& /*device*/, const Fill& kernel) {
  const Array ordered = permuted(kernel.out, memory_order(kernel.out));
  const bool is_mask = ordered.dtype == DType::Bool;
  const double wanted = is_mask ? kernel.value != 0 : kernel.value;
  if ((is_mask || portable::bits_as<Index>(wanted) == 0) && is_contiguous(ordered)) {
    const std::size_t bytes = size_of(ordered.dtype);
    return parallel_for(ordered.numel(), 1, [&](Index first, Index last) {
      std::memset(static_cast<std::byte*>(ordered.data) + first * bytes, static_cast<int>(wanted),
                  (last - first) * bytes);
    });
  }
  portable::with_number_type(ordered.dtype, [&]<class T>(T) {
    const Blocks<T> out(ordered);
    const T value = portable::cast<T>(wanted);
    parallel_for(kernel.out.numel(), 1, [&](Index begin, Index end) {
      T buffer[kBlock];
      each_block(begin, end, [&](Index first, Index n) {
        T* values = out.place(first, buffer);
        vectorized_for<T>([=](auto) { std::fill_n(values, n, value); });
        out.write(first, n, values);
      });
    });
  });
}

void run(Device& /*device*/, const Arange& kernel) {
  const Blocks<double> out(kernel.out);
  parallel_for(kernel.out.numel(), 4, [&](Index begin, Index end) {
    double values[kBlock];
    each_block(begin, end, [&](Index first, Index n) {
      for (int i = 0; i < n; ++i) values[i] = kernel.start + kernel.step * (static_cast<double>(first) + i);
      out.write(first, n, values);
    });
  });
}

}  // namespace culprit::kernels::cpu
