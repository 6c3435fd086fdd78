// Attributes and subscripts, on any values.
#pragma once

#include "engine/values/value.h"

namespace culprit::engine {

/// A method comes back bound to `owner`.
std::optional<Value> find_attribute(const Value& owner, Symbol name);
/// Throws, with the nearest spelling, if there is none.
Value get_attribute(const Value& owner, Symbol name);
void set_attribute(const Value& owner, Symbol name, const Value& value);

Value get_item(const Value& owner, const Value& index);
void set_item(const Value& owner, const Value& index, const Value& value);

Value call_value(const Value& callee, Arguments arguments);

}  // namespace culprit::engine
