#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {

Staging::~Staging() {
  for (const auto& [memory, bytes] : blocks_) backend_.release(memory, bytes);
}

Array Staging::scratch(DType dtype, const Dims& shape) {
  const std::size_t bytes = shape.product() * size_of(dtype);
  blocks_.reserve(16);
  blocks_.emplace_back(backend_.allocate(bytes), bytes);
  return contiguous_array(blocks_.back().first, dtype, shape);
}

Array Staging::input(const Array& array, DType dtype, std::size_t alignment) {
  if (fits(array, dtype, alignment)) return contiguous_array(array.data, dtype, array.shape);
  const Array copy = scratch(dtype, array.shape);
  backend_.launch(Copy{copy, array});
  return copy;
}

Array Staging::output(const Array& array, DType dtype, std::size_t alignment) {
  if (fits(array, dtype, alignment)) return contiguous_array(array.data, dtype, array.shape);
  return pending_.emplace_back(Copy{array, scratch(dtype, array.shape)}).in;
}

Array Staging::input_output(const Array& array, DType dtype) {
  const Array staged = input(array, dtype);
  if (staged.data != array.data) pending_.push_back({array, staged});
  return staged;
}

void Staging::finish() {
  for (const Copy& copy : pending_) backend_.launch(copy);
  pending_.clear();
}

const void* Staging::filled(DType dtype, Index count, double value) {
  const Array array = scratch(dtype, {count});
  backend_.launch(Fill{array, value});
  return array.data;
}

}  // namespace culprit::kernels::portable
