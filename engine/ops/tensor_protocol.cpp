#include "engine/values/tensor_protocol.h"

#include "engine/ops/nn/literals.h"
#include "engine/tensor/errors.h"

namespace culprit::engine {

std::vector<Value> rows_of_tensor(const Tensor& tensor) {
  if (tensor.dim() == 0) refuse("iteration over a 0-d tensor");
  return "unbind"_op(tensor).elements();
}

bool tensor_equals(const Value& left, const Value& right) { return "eq"_op(left, right).truth(); }

}  // namespace culprit::engine
