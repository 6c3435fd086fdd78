#pragma once

#include "kernels/portable/staging.h"

namespace culprit::kernels::cuda {

/// The arrays of one cuDNN call: dense, of one dtype, and aligned for its vector loads. Any that is not so
/// already goes through a copy. To ask for channels-last memory, pass `with_last(image, 1)`.
class Operands {
 public:
  Operands(Backend& backend, DType dtype) : backend_(backend), staging_(backend), dtype_(dtype) {}

  /// These three give an absent array for an absent one.
  Array input(const Array& array);
  Array output(const Array& array);
  Array input_output(const Array& array);

  /// As a corner of a larger array of zeros.
  Array input(const Array& array, const Dims& extended);
  Array output(const Array& array, const Dims& extended);

  /// cuDNN writes some results whether or not they are wanted.
  Array output_or_scratch(const Array& array, const Dims& shape) {
    return array ? output(array) : scratch(shape);
  }
  Array input_or(const Array& array, const Dims& shape, double otherwise) {
    return array ? input(array) : filled(shape, otherwise);
  }

  Array scratch(const Dims& shape) { return staging_.scratch(dtype_, shape); }
  Array filled(const Dims& shape, double value);
  Array bytes(std::size_t count) {
    return staging_.scratch(DType::UInt8, {static_cast<std::int64_t>(count)});
  }

  /// Copies the outputs to where they belong.
  void finish();

 private:
  bool is_usable(const Array& array) const;

  Backend& backend_;
  portable::Staging staging_;
  DType dtype_;
  std::vector<Copy> pending_;
};

}  // namespace culprit::kernels::cuda
