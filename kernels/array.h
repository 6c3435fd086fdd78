#pragma once

#include "kernels/dims.h"
#include "kernels/dtype.h"

namespace culprit::kernels {

/// A window on device memory, owning none. Strides count elements. Only those of Copy's `in` may be negative.
struct Array {
  void* data = nullptr;  ///< Null for an optional operand that is left out.
  DType dtype = DType::Float32;
  Dims shape;
  Dims strides;

  explicit operator bool() const { return data != nullptr; }
  int rank() const { return shape.size(); }
  std::int64_t numel() const { return shape.product(); }
};

/// One element of host memory, widened.
double load_element(const void* data, DType dtype, std::int64_t offset);

/// Writes one element of host memory, rounding as a cast does.
void store_element(void* data, DType dtype, std::int64_t offset, double value);

}  // namespace culprit::kernels
