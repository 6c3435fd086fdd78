// Python's ints and floats. An int that outgrows 64 bits goes on as a float.
#pragma once

#include "engine/syntax/ast.h"
#include "engine/values/value.h"

namespace culprit::engine {

/// Nothing if Python has no such operator for these two numbers.
std::optional<Value> on_numbers(ast::BinaryOp op, const Value& left, const Value& right);

/// Python's `int`, `float` and `round`.
std::int64_t to_int(const Value& value);
double to_float(const Value& value);
Value round_number(const Value& value, std::optional<std::int64_t> digits);

/// Refuses `operand` with this message, unless it is a guess. Then the result is one too.
double outside_domain(const Value& operand, std::string_view message);

}  // namespace culprit::engine
