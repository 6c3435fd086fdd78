#include "kernels/cpu/blocks.h"

#include <cmath>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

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
    if (length < 8 && length < count) {  // A loop's overhead would outweigh so short a run.
      for (Index i = 0; i < length; ++i) {
        for (Index run = 0; run < count; ++run) f(run * pitch + i * stride, run * length + i);
      }
      return;
    }
    if (stride == 1) return each_with(std::integral_constant<Index, 1>{});
    if (stride == 0) return each_with(std::integral_constant<Index, 0>{});
    if (stride == -1) return each_with(std::integral_constant<Index, -1>{});
    each_with(stride);
  }
};

template <class T, class Stored>
void read_runs(const Runs& given, T* values) {
  if (std::is_same_v<T, Stored> && given.stride == 1 && given.length >= 256) {  // memcpy aligns its stores.
    for (Index run = 0; run < given.count; ++run)
      std::memcpy(values + run * given.length, static_cast<const T*>(given.data) + run * given.pitch,
                  given.length * sizeof(T));
    return;
  }
  vectorized_for<T>([&given, values](auto) {
    const Runs runs = given;
    runs.each(
        [&](Index offset, Index i) { values[i] = cast<T>(static_cast<const Stored*>(runs.data)[offset]); });
  });
}

#ifdef __x86_64__
/// Every processor with AVX2 has this instruction, which the compiler does not find.
[[gnu::target("avx2,f16c")]] void round_to_halves(portable::Float16* halves, const float* values,
                                                  Index count) {
  Index i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(halves + i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT));
  }
  for (; i < count; ++i) halves[i] = cast<portable::Float16>(values[i]);
}
#endif

/// Few processors turn vectors of floats into int64, but all into int32. Writes nothing if a value does not
/// fit that.
bool truncate_through_int32(Index* integers, const float* values, Index count) {
  bool fits = false;
  vectorized([=, &fits](auto) {
    fits = portable::sum(Lanes(), count, [&](Index i) { return int{!(std::abs(values[i]) < 0x1p31F)}; }) == 0;
    Lanes().each(fits ? count : 0, [&](Index i) { integers[i] = static_cast<std::int32_t>(values[i]); });
  });
  return fits;
}

template <class T, class Stored>
void write_runs(const Runs& given, const T* values) {
#ifdef __x86_64__
  if constexpr (std::is_same_v<T, float> && std::is_same_v<Stored, portable::Float16>) {
    if (given.count == 1 && given.stride == 1 && vector_width() >= 8)
      return round_to_halves(static_cast<Stored*>(given.data), values, given.length);
  }
#endif
  if constexpr (std::is_same_v<T, float> && std::is_same_v<Stored, Index>) {
    if (given.count == 1 && given.stride == 1 &&
        truncate_through_int32(static_cast<Index*>(given.data), values, given.length))
      return;
  }
  vectorized_for<T>([&given, values](auto) {
    const Runs runs = given;
    runs.each(
        [&](Index offset, Index i) { static_cast<Stored*>(runs.data)[offset] = cast<Stored>(values[i]); });
  });
}

/// Where an element lies, from its row-major index.
struct Position {
  Position(const Array& array, Index index) {
    for (int axis = array.rank() - 1; axis > 0; --axis) {
      along[axis] = index % array.shape[axis];
      index /= array.shape[axis];
      offset += along[axis] * array.strides[axis];
    }
    along[0] = index;
    offset += index * array.strides[0];
  }
  Index along[kMaxRank];
  Index offset = 0;
};

/// Calls move(runs, values) for the runs that make up `count` elements from the `first`.
template <class Value>
void each_run(const Array& array, Index first, Index count, Value* values,
              void (*move)(const Runs&, Value*)) {
  const int last = array.rank() - 1;
  const Index width = array.shape[last], bytes = size_of(array.dtype);
  while (count > 0) {
    const Position start(array, first);
    const Index* position = start.along;
    Runs runs{static_cast<std::byte*>(array.data) + start.offset * bytes, 1, 0,
              std::min(count, width - position[last]), array.strides[last]};
    if (last > 0 && runs.length == width && count >= 2 * width) {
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
  if (has_plain_rows() && count <= array_.shape.back()) {
    const Position start(array_, first);
    if (start.along[array_.rank() - 1] + count <= array_.shape.back()) {
      const T* row = static_cast<const T*>(array_.data) + start.offset;
      if (array_.strides.back() == 1) return row;
      vectorized_for<T>([values, count, value = *row](auto) { std::fill_n(values, count, value); });
      return values;
    }
  }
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
