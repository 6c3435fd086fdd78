#include "kernels/layout.h"

namespace culprit::kernels {

Array broadcast(const Array& array, const Dims& shape) {
  Array result{array.data, array.dtype, shape, shape};
  const int added = shape.size() - array.rank();
  for (int axis = 0; axis < shape.size(); ++axis) {
    const bool stretched = axis < added || array.shape[axis - added] == 1;
    result.strides[axis] = stretched ? 0 : array.strides[axis - added];
  }
  return result;
}

Array permuted(const Array& array, const Dims& order) {
  Array result = array;
  for (int axis = 0; axis < order.size(); ++axis) {
    result.shape[axis] = array.shape[order[axis]];
    result.strides[axis] = array.strides[order[axis]];
  }
  return result;
}

Array transposed(const Array& array) { return with_last(array, array.rank() - 2); }

Array with_last(const Array& array, int axis) {
  Array result = array;
  if (!array) return result;
  for (Dims* dims : {&result.shape, &result.strides}) {
    std::rotate(dims->begin() + axis, dims->begin() + axis + 1, dims->end());
  }
  return result;
}

Array narrowed(const Array& array, int axis, std::int64_t start, std::int64_t length) {
  Array result = array;
  result.data = static_cast<std::byte*>(array.data) + start * array.strides[axis] * size_of(array.dtype);
  result.shape[axis] = length;
  return result;
}

Array slice(const Array& array, std::int64_t index) {
  Array result = narrowed(array, 0, index, 1);
  result.shape.erase(0);
  result.strides.erase(0);
  return result;
}

Array contiguous_array(const void* data, DType dtype, const Dims& shape) {
  return {const_cast<void*>(data), dtype, shape, contiguous_strides(shape)};
}

Array coalesced(const Array& array) {
  Array result{array.data, array.dtype};
  for (int axis = 0; axis < array.rank(); ++axis) {
    const std::int64_t size = array.shape[axis], stride = array.strides[axis];
    if (size == 1) continue;
    if (result.rank() > 0 && result.strides.back() == size * stride) {
      result.shape.back() *= size;
      result.strides.back() = stride;
    } else {
      result.shape.push_back(size);
      result.strides.push_back(stride);
    }
  }
  if (result.rank() == 0) {
    result.shape.push_back(1);
    result.strides.push_back(1);
  }
  return result;
}

Dims memory_order(const Array& array) {
  // Unsigned, so that a stride of 0 wraps round to the largest.
  const auto key = [&](std::int64_t axis) { return static_cast<std::uint64_t>(array.strides[axis] - 1); };
  Dims order;
  for (int axis = 0; axis < array.rank(); ++axis) {
    order.push_back(axis);
    for (int i = axis; i > 0 && key(order[i - 1]) < key(order[i]); --i) std::swap(order[i - 1], order[i]);
  }
  return order;
}

bool is_contiguous(const Array& array) {
  std::int64_t expected = 1;
  for (int axis = array.rank() - 1; axis >= 0; --axis) {
    if (array.shape[axis] != 1 && array.strides[axis] != expected) return false;
    expected *= array.shape[axis];
  }
  return true;
}

bool same_strides(const Array& a, const Array& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

std::int64_t extent(const Dims& shape, int first, int last) {
  std::int64_t product = 1;
  for (int axis = first; axis < last; ++axis) product *= shape[axis];
  return product;
}

}  // namespace culprit::kernels
