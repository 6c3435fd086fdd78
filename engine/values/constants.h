// Values that need no interpreter.
#pragma once

#include "engine/syntax/ast.h"
#include "engine/values/value.h"

namespace culprit::engine {

Value literal_value(const ast::Literal& literal);

/// A literal, a negative number, or a tuple of these.
Value constant_value(const ast::Expr& expr);

}  // namespace culprit::engine
