#include "engine/syntax/walk.h"

namespace culprit::engine::ast {
namespace {

/// Hands the expressions that a node holds to `visit`, leaving out the null ones.
class Parts {
 public:
  explicit Parts(const std::function<void(const Expr&)>& visit) : visit_(visit) {}

  void operator()(const Literal&) const {}
  void operator()(const Name&) const {}
  void operator()(const FString& node) const {
    for (const FString::Part& part : node.parts) each(part.value);
  }
  void operator()(const Starred& node) const { each(node.value); }
  void operator()(const Tuple& node) const { each(node.items); }
  void operator()(const List& node) const { each(node.items); }
  void operator()(const Dict& node) const {
    for (const auto& [key, value] : node.items) each(key, value);
  }
  void operator()(const Comprehension& node) const {
    each(node.key, node.element, node.target, node.source, node.condition);
  }
  void operator()(const Attribute& node) const { each(node.object); }
  void operator()(const Call& node) const {
    each(node.callee, node.arguments);
    for (const auto& [name, value] : node.keywords) each(value);
  }
  void operator()(const Slice& node) const { each(node.start, node.stop, node.step); }
  void operator()(const Subscript& node) const { each(node.object, node.index); }
  void operator()(const Unary& node) const { each(node.operand); }
  void operator()(const Binary& node) const { each(node.left, node.right); }
  void operator()(const Compare& node) const {
    each(node.first);
    for (const auto& [op, value] : node.rest) each(value);
  }
  void operator()(const Logical& node) const { each(node.left, node.right); }
  void operator()(const Conditional& node) const { each(node.if_true, node.condition, node.if_false); }

  void operator()(const Evaluate& node) const { each(node.value); }
  void operator()(const Assign& node) const { each(node.targets, node.value); }
  void operator()(const AugmentedAssign& node) const { each(node.target, node.value); }
  void operator()(const Return& node) const { each(node.value); }
  void operator()(const Assert& node) const { each(node.condition, node.message); }
  void operator()(const If& node) const { each(node.condition); }
  void operator()(const For& node) const { each(node.target, node.source); }
  void operator()(const With& node) const { each(node.managers); }
  void operator()(const Continue&) const {}
  void operator()(const Break&) const {}
  void operator()(const Pass&) const {}

 private:
  void one(const ExprPtr& part) const {
    if (part) visit_(*part);
  }
  void one(const std::vector<ExprPtr>& parts) const {
    for (const ExprPtr& part : parts) one(part);
  }
  void each(const auto&... parts) const { (one(parts), ...); }

  const std::function<void(const Expr&)>& visit_;
};

}  // namespace

void for_each_child(const Expr& expr, const std::function<void(const Expr&)>& visit) {
  std::visit(Parts(visit), expr.node);
}

void walk(const Expr& expr, const std::function<void(const Expr&)>& visit) {
  visit(expr);
  for_each_child(expr, [&](const Expr& child) { walk(child, visit); });
}

void walk(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& statement : block) {
    visit(statement);
    if (const auto* branch = std::get_if<If>(&statement.node)) {
      walk(branch->body, visit);
      walk(branch->otherwise, visit);
    } else if (const auto* loop = std::get_if<For>(&statement.node)) {
      walk(loop->body, visit);
    } else if (const auto* scope = std::get_if<With>(&statement.node)) {
      walk(scope->body, visit);
    }
  }
}

std::vector<const Expr*> expressions_of(const Stmt& statement) {
  std::vector<const Expr*> found;
  std::visit(Parts([&](const Expr& expr) { found.push_back(&expr); }), statement.node);
  return found;
}

}  // namespace culprit::engine::ast
