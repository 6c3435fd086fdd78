#include "kernels/cpu/blocks.h"

#include <utility>

#include "kernels/cpu/vector.h"

namespace culprit::kernels::cpu {
namespace {

using portable::cast;

/// A stretch of the array's last axis.
struct Run {
  void* data;
  Index stride, count;
};

template <class T, class Stored>
void read_run(Run run, T* values) {
  vectorized_for<T>([=](auto) {
    const auto* from = static_cast<const Stored*>(run.data);
    if (run.stride == 1) return Lanes().each(run.count, [&](Index i) { values[i] = cast<T>(from[i]); });
    if (run.stride == 0) return static_cast<void>(std::fill_n(values, run.count, cast<T>(*from)));
    for (Index i = 0; i < run.count; ++i, from += run.stride) values[i] = cast<T>(*from);
  });
}

template <class T, class Stored>
void write_run(Run run, const T* values) {
  vectorized_for<T>([=](auto) {
    auto* to = static_cast<Stored*>(run.data);
    if (run.stride == 1) return Lanes().each(run.count, [&](Index i) { to[i] = cast<Stored>(values[i]); });
    for (Index i = 0; i < run.count; ++i, to += run.stride) *to = cast<Stored>(values[i]);
  });
}

/// Calls move(run, values) for the runs that make up `count` elements from the `first`.
template <class Value>
void each_run(const Array& array, Index first, Index count, Value* values, void (*move)(Run, Value*)) {
  const int last = array.rank() - 1;
  const auto bytes = static_cast<Index>(size_of(array.dtype));
  Dims position = unravel(first, array.shape);
  Index offset = 0;
  for (int axis = 0; axis < last; ++axis) offset += position[axis] * array.strides[axis];
  for (Index start = position[last]; count > 0; start = 0) {
    const Index length = std::min(count, array.shape[last] - start), stride = array.strides[last];
    move({static_cast<std::byte*>(array.data) + (offset + start * stride) * bytes, stride, length}, values);
    values += length;
    count -= length;
    for (int axis = last - 1; axis >= 0; --axis) {
      offset += array.strides[axis];
      if (++position[axis] < array.shape[axis]) break;
      offset -= std::exchange(position[axis], 0) * array.strides[axis];
    }
  }
}

}  // namespace

template <class T>
void Blocks<T>::gather(Index first, Index count, T* values) const {
  each_run(array_, first, count, values, portable::with_stored_type(array_.dtype, []<class Stored>(Stored) {
             return &read_run<T, Stored>;
           }));
}

template <class T>
void Blocks<T>::scatter(Index first, Index count, const T* values) const {
  each_run(array_, first, count, values, portable::with_stored_type(array_.dtype, []<class Stored>(Stored) {
             return &write_run<T, Stored>;
           }));
}

template class Blocks<float>;
template class Blocks<double>;
template class Blocks<Index>;

}  // namespace culprit::kernels::cpu
