#pragma once

#include <functional>

#include "engine/syntax/ast.h"

namespace culprit::engine::ast {

/// Visits the expressions directly inside this one, in source order.
void for_each_child(const Expr& expr, const std::function<void(const Expr&)>& visit);

/// Visits an expression and then everything inside it, in source order.
void walk(const Expr& expr, const std::function<void(const Expr&)>& visit);

/// Visits each statement and then those nested in it, in source order.
void walk(const Block& block, const std::function<void(const Stmt&)>& visit);

/// The expressions that belong to the statement itself, not to the blocks inside it. Never null.
std::vector<const Expr*> expressions_of(const Stmt& statement);

}  // namespace culprit::engine::ast
