#include "kernels/portable/indexing.h"

namespace culprit::kernels::portable {

Lookup::Lookup(const Array& table, const Array& plain, const Array& index, int axis)
    : width(1), length(plain.shape[axis]), size(table.shape[axis]), stride(table.strides[axis]) {
  const Array indices = broadcast(index, plain.shape);
  plain_stride = plain.strides[axis];
  index_stride = indices.strides[axis];
  index_data = index.data;
  index_dtype = index.dtype;

  Dims starts = plain.shape;
  starts[axis] = 1;
  const Dims order = memory_order(plain);
  for (int inner = plain.rank() - 1; order[inner] != axis; --inner) {
    const Index other = order[inner];
    const bool together = table.strides[other] == width && plain.strides[other] == width;
    if (plain.shape[other] != 1 && !(together && indices.strides[other] == 0)) break;
    width *= std::exchange(starts[other], 1);
  }
  rows = starts.product() * length;
  const auto lines_of = [&](const Array& array) {
    return permuted({array.data, array.dtype, starts, array.strides}, order);
  };
  table_lines = lines_of(table);
  plain_lines = lines_of(plain);
  index_lines = lines_of(indices);
}

}  // namespace culprit::kernels::portable
