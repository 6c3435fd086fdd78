#include "kernels/array.h"

#include "kernels/portable/element.h"

namespace culprit::kernels {

double load_element(const void* data, DType dtype, std::int64_t offset) {
  return portable::load<double>(data, dtype, offset);
}

void store_element(void* data, DType dtype, std::int64_t offset, double value) {
  portable::store(data, dtype, offset, value);
}

}  // namespace culprit::kernels
