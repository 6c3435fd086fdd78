#include "kernels/cpu/blocks.h"

#include "kernels/cpu/vector.h"

namespace culprit::kernels::cpu {
namespace {

using portable::cast;

/// Equal stretches of the array's last axis, `pitch` apart.
struct Runs {
  void* data;
  Index count, pitch, length, stride;

  /// Calls f(an element's offset, its place in the block).
  template <class F>
  void each(F f) const {
    const auto each_with = [&](auto step) {
      for (Index run = 0; run < count; ++run)
        Lanes().each(length, [&](Index i) { f(run * pitch + i * step, run * length + i); });
    };
    if (stride == 1) return each_with(std::integral_constant<Index, 1>{});
    if (stride == 0) return each_with(std::integral_constant<Index, 0>{});
    each_with(stride);
  }
};

template <class T, class Stored>
void read_runs(const Runs& runs, T* values) {
  vectorized_for<T>([=](auto) {
    runs.each(
        [&](Index offset, Index i) { values[i] = cast<T>(static_cast<const Stored*>(runs.data)[offset]); });
  });
}

template <class T, class Stored>
void write_runs(const Runs& runs, const T* values) {
  vectorized_for<T>([=](auto) {
    runs.each(
        [&](Index offset, Index i) { static_cast<Stored*>(runs.data)[offset] = cast<Stored>(values[i]); });
  });
}

/// Where an element lies, from its row-major index.
struct Position {
  Position(const Array& array, Index index) {
    for (int axis = array.rank() - 1; axis >= 0; --axis) {
      along[axis] = index % array.shape[axis];
      index /= array.shape[axis];
      offset += along[axis] * array.strides[axis];
    }
  }
  Index along[kMaxRank];
  Index offset = 0;
};

/// Calls move(runs, values) for the runs that make up `count` elements from the `first`.
template <class Value>
void each_run(const Array& array, Index first, Index count, Value* values,
              void (*move)(const Runs&, Value*)) {
  const int last = array.rank() - 1;
  const Index width = array.shape[last];
  while (count > 0) {
    const auto [position, offset] = Position(array, first);
    Runs runs{static_cast<std::byte*>(array.data) + offset * size_of(array.dtype), 1, 0,
              std::min(count, width - position[last]), array.strides[last]};
    if (last > 0 && runs.length == width) {
      runs.count = std::min(count / width, array.shape[last - 1] - position[last - 1]);
      runs.pitch = array.strides[last - 1];
    }
    move(runs, values);
    const Index moved = runs.count * runs.length;
    first += moved;
    values += moved;
    count -= moved;
  }
}

}  // namespace

template <class T>
const T* Blocks<T>::gather(Index first, Index count, T* values) const {
  if (has_plain_rows() && first % array_.shape.back() + count <= array_.shape.back())
    return static_cast<const T*>(array_.data) + Position(array_, first).offset;
  each_run(array_, first, count, values, portable::with_stored_type(array_.dtype, []<class Stored>(Stored) {
             return &read_runs<T, Stored>;
           }));
  return values;
}

template <class T>
void Blocks<T>::scatter(Index first, Index count, const T* values) const {
  each_run(array_, first, count, values, portable::with_stored_type(array_.dtype, []<class Stored>(Stored) {
             return &write_runs<T, Stored>;
           }));
}

template class Blocks<float>;
template class Blocks<double>;
template class Blocks<Index>;
template class Blocks<std::uint8_t>;

}  // namespace culprit::kernels::cpu
