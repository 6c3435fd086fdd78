#include "kernels/portable/indexing.h"

namespace culprit::kernels::portable {

Lookup::Lookup(const Array& table, const Array& plain, const Array& index, int axis)
    : width(1), length(plain.shape[axis]), size(table.shape[axis]), stride(table.strides[axis]) {
  Array arrays[] = {table, plain, broadcast(index, plain.shape)};
  Dims starts = plain.shape;
  for (int last = plain.rank() - 1; last > axis; --last) {
    const bool together = table.strides[last] == width && plain.strides[last] == width;
    if (plain.shape[last] != 1 && !(together && arrays[2].strides[last] == 0)) break;
    width *= std::exchange(starts[last], 1);
  }
  arrays[0].strides[axis] = 0;
  for (Array& array : arrays) array.shape = starts;
  rows = starts.product();
  plain_stride = plain.strides[axis];
  index_stride = arrays[2].strides[axis];
  index_data = index.data;
  index_dtype = index.dtype;
  table_rows = with_last(arrays[0], axis);
  plain_rows = with_last(arrays[1], axis);
  indices = with_last(arrays[2], axis);
}

}  // namespace culprit::kernels::portable
