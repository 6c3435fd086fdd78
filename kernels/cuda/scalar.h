#pragma once

#include "kernels/dtype.h"

namespace culprit::kernels::cuda {

/// A factor as cuBLAS and cuDNN take it: the address of a double for Float64 arrays, else of a float.
class Scalar {
 public:
  Scalar(double value, DType dtype) : wide_(value), narrow_(static_cast<float>(value)), dtype_(dtype) {}

  operator const void*() const {
    if (dtype_ == DType::Float64) return &wide_;
    return &narrow_;
  }

 private:
  double wide_;
  float narrow_;
  DType dtype_;
};

}  // namespace culprit::kernels::cuda
