// Python's `==`, on any values.
#pragma once

#include "engine/values/value.h"

namespace culprit::engine {

bool equal(const Value& left, const Value& right);
/// How a container compares its items.
bool same_or_equal(const Value& left, const Value& right);

/// A dict's keys or items, which are sets to Python's operators.
bool is_set_like(const Value& value);

/// Whether it is a tensor or a number.
bool is_operand(const Value& value);
/// Whether an operator on these two is a tensor's op.
bool on_tensors(const Value& left, const Value& right);

}  // namespace culprit::engine
