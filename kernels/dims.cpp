#include "kernels/dims.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace culprit::kernels {

Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  std::int64_t step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Dims channels_last_strides(const Dims& shape) {
  Dims stored = shape;
  stored.erase(1);
  stored.push_back(shape[1]);
  Dims strides = contiguous_strides(stored);
  strides.erase(strides.size() - 1);
  strides.insert(1, 1);
  return strides;
}

Dims unravel(std::int64_t index, const Dims& shape) {
  Dims position = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    position[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return position;
}

std::string to_string(const Dims& dims) {
  return fmt::format("[{}]", fmt::join(dims.begin(), dims.end(), ", "));
}

}  // namespace culprit::kernels
