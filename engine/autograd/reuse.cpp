#include "engine/autograd/reuse.h"

#include "engine/tensor/launch.h"

namespace culprit::engine {

bool is_private(const Tensor& tensor) {
  return tensor.impl().use_count() == 1 && tensor->storage.use_count() == 1 &&
         tensor->storage->buffer.use_count() == 1 && tensor.fills_storage();
}

bool can_replace(const Tensor& tensor, const Tensor& model) {
  return is_private(tensor) && tensor.dtype() == model.dtype() &&
         physical_array(tensor).strides == physical_array(model).strides &&
         tensor.strides() == model.strides();
}

}  // namespace culprit::engine
