// What iteration and `==` do with a tensor. Both are ops, so engine/ops supplies them.
#pragma once

#include "engine/values/value.h"

namespace culprit::engine {

/// The views along the first axis.
std::vector<Value> rows_of_tensor(const Tensor& tensor);

/// `bool(left == right)`, for a tensor and a tensor or a number.
bool tensor_equals(const Value& left, const Value& right);

}  // namespace culprit::engine
