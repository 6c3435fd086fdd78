// Python's operators, on any values.
#pragma once

#include "engine/syntax/ast.h"
#include "engine/values/value.h"

namespace culprit::engine {

Value apply(ast::UnaryOp op, const Value& operand);
Value apply(ast::BinaryOp op, const Value& left, const Value& right);
/// `left op= right`, which writes in place if `left` is a tensor, a list or a dict.
Value apply_augmented(ast::BinaryOp op, const Value& left, const Value& right);
Value apply(ast::CompareOp op, const Value& left, const Value& right);

}  // namespace culprit::engine
