#include "work.h"

namespace sim {
namespace {

Access access_to(const at::Tensor& tensor) {
  std::int64_t last = tensor.storage_offset();
  for (int axis = 0; axis < tensor.dim(); ++axis) last += (tensor.size(axis) - 1) * tensor.stride(axis);
  const std::int64_t width = tensor.element_size();
  return {memory_of(tensor.storage()), {tensor.storage_offset() * width, (last + 1) * width}};
}

}  // namespace

void Work::add_read(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return;
  reads.push_back(access_to(tensor));
  std::int64_t bytes = tensor.element_size();
  for (int axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) != 0) bytes *= tensor.size(axis);
  }
  bytes_read += bytes;
}

void Work::add_write(const at::Tensor& tensor) {
  if (tensor.numel() != 0) writes.push_back(access_to(tensor));
}

}  // namespace sim
