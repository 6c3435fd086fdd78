#include "kernels/cuda/cudnn/operands.h"

namespace culprit::kernels::cuda {
namespace {

constexpr std::uintptr_t kAlignment = 16;

Array corner(Array array, const Dims& shape) {
  array.shape = shape;
  return array;
}

}  // namespace

bool Operands::is_usable(const Array& array) const {
  const bool aligned = reinterpret_cast<std::uintptr_t>(array.data) % kAlignment == 0;
  return !array || (array.dtype == dtype_ && aligned && is_contiguous(array));
}

Array Operands::input(const Array& array) { return input(array, array.shape); }

Array Operands::output(const Array& array) { return output(array, array.shape); }

Array Operands::input_output(const Array& array) {
  const Array staged = input(array);
  if (staged.data != array.data) pending_.push_back({array, staged});
  return staged;
}

Array Operands::input(const Array& array, const Dims& extended) {
  if (array.shape == extended && is_usable(array)) return array;
  const Array staged = array.shape == extended ? scratch(extended) : filled(extended, 0);
  backend_.launch(Copy{corner(staged, array.shape), array});
  return staged;
}

Array Operands::output(const Array& array, const Dims& extended) {
  if (array.shape == extended && is_usable(array)) return array;
  const Array staged = scratch(extended);
  pending_.push_back({array, corner(staged, array.shape)});
  return staged;
}

Array Operands::filled(const Dims& shape, double value) {
  const Array array = scratch(shape);
  backend_.launch(Fill{array, value});
  return array;
}

void Operands::finish() {
  for (const Copy& copy : std::exchange(pending_, {})) backend_.launch(copy);
}

}  // namespace culprit::kernels::cuda
