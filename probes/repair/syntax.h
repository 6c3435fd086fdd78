// Questions about syntax trees that need no text.
#pragma once

#include <functional>
#include <set>
#include <span>

#include "engine/syntax/ast.h"

namespace culprit::probes::repair {

namespace ast = engine::ast;
using ast::Expr;
using ast::Stmt;
using Exprs = std::vector<const Expr*>;
using Names = std::set<std::string>;
using Words = std::initializer_list<std::string_view>;

/// Null if the tree is null, or its root is of another kind.
template <class Node, class Tree>
const Node* as(const Tree* tree) {
  return tree != nullptr ? std::get_if<Node>(&tree->node) : nullptr;
}

bool is_one_of(std::string_view word, Words words);

/// One view of `torch.div(a, b)`, `a.div(b)` and `a / b`. Any other expression has no name.
struct Operation {
  explicit Operation(const Expr* expr);

  bool is(Words names) const { return is_one_of(name, names); }
  /// Given by this keyword, or else at this place among the operands. May be null.
  const Expr* argument(std::string_view keyword, std::optional<std::size_t> place = {}) const;
  const Expr* input() const { return argument("input", 0); }

  const Expr* expr;
  const ast::Call* call;
  std::string name;
  Exprs operands;          ///< A method's receiver, and then the positional arguments.
  bool is_method = false;  ///< `self.act(x)` is a call of a layer, and not a method.
};

/// The name of a variable, or the last name of `a.b.c`.
std::string last_name(const Expr* expr);
/// The variable or attribute that a view is taken of: `self.queue` for `self.queue.data[0].view(-1)`.
const Expr* base_of(const Expr* expr);
std::optional<double> number_in(const Expr* expr);
/// Whether `.method()` can follow it without brackets.
bool is_primary(const Expr& expr);

/// These look at everything inside, in source order.
Exprs find_all(const Expr& expr, const std::function<bool(const Expr&)>& wanted);
Exprs find_all(const Stmt& statement, const std::function<bool(const Expr&)>& wanted);
Exprs calls_of(const Stmt& statement, Words names);
/// As a variable or as an attribute.
bool mentions(const Expr& expr, std::string_view name);

std::vector<const ast::Block*> blocks_of(const Stmt& statement);

/// The variables that a statement may assign.
Names assigned_by(const Stmt& statement);
/// The variables that these statements may read before they assign them.
Names read_first(std::span<const Stmt> statements);
inline Names read_first(const Stmt& statement) { return read_first({&statement, 1}); }
bool overlap(const Names& some, const Names& others);

}  // namespace culprit::probes::repair
