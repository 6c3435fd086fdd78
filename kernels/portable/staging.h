#pragma once

#include <vector>

#include "kernels/backend.h"
#include "kernels/layout.h"
#include "kernels/portable/element.h"

namespace culprit::kernels::portable {

/// Lets a body see only row-major arrays of the type that it asks for. An array that is one already is
/// used where it lies; any other goes through a copy that lives as long as this does. So to ask for another
/// layout, permute the array first. Absent arrays stay absent, and give null.
class Staging {
 public:
  explicit Staging(Backend& backend) : backend_(backend) {}
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  Array scratch(DType dtype, const Dims& shape);
  Array input(const Array& array, DType dtype, std::size_t alignment = 1);
  Array output(const Array& array, DType dtype, std::size_t alignment = 1);
  Array input_output(const Array& array, DType dtype);

  /// Copies the outputs to where they belong.
  void finish();

  template <class T>
  T* scratch(Index count) {
    return static_cast<T*>(scratch(kDType<T>, {count}).data);
  }
  template <class T>
  const T* read(const Array& array) {
    return static_cast<const T*>(
        fits(array, kDType<T>, alignof(T)) ? array.data : input(array, kDType<T>, alignof(T)).data);
  }
  template <class T>
  T* write(const Array& array) {
    return static_cast<T*>(fits(array, kDType<T>, alignof(T)) ? array.data
                                                              : output(array, kDType<T>, alignof(T)).data);
  }
  /// As write(), for a body that adds to its output.
  template <class T>
  T* write_zeros(const Array& array) {
    const Array staged = output(array, kDType<T>);
    backend_.launch(Fill{staged, 0});
    return static_cast<T*>(staged.data);
  }
  template <class T>
  T* update(const Array& array) {
    return static_cast<T*>(fits(array, kDType<T>) ? array.data : input_output(array, kDType<T>).data);
  }
  /// As read(), but an absent array gives `count` copies of `otherwise`.
  template <class T>
  const T* read_or(const Array& array, Index count, double otherwise) {
    return static_cast<const T*>(array ? read<T>(array) : filled(kDType<T>, count, otherwise));
  }

 private:
  static bool fits(const Array& array, DType dtype, std::size_t alignment = 1) {
    const bool is_aligned = (reinterpret_cast<std::uintptr_t>(array.data) & (alignment - 1)) == 0;
    return !array || (array.dtype == dtype && is_aligned && is_contiguous(array));
  }
  const void* filled(DType dtype, Index count, double value);

  Backend& backend_;
  std::vector<std::pair<void*, std::size_t>> blocks_;
  std::vector<Copy> pending_;
};

template <class T>
Array array_of(const T* data, const Dims& shape) {
  return contiguous_array(data, kDType<T>, shape);
}

}  // namespace culprit::kernels::portable
