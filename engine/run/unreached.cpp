#include "engine/run/unreached.h"

#include <algorithm>

#include "engine/syntax/walk.h"

namespace culprit::engine {
namespace {

bool reads_epoch(const ast::Expr& expr) {
  bool reads = false;
  ast::walk(expr, [&](const ast::Expr& part) {
    const auto* name = std::get_if<ast::Name>(&part.node);
    reads |= name != nullptr && name->id == "epoch";
  });
  return reads;
}

bool reads_epoch(const ast::Stmt& statement) {
  return std::ranges::any_of(ast::expressions_of(statement), [](auto* expr) { return reads_epoch(*expr); });
}

bool calls_something(const ast::Expr& expr) {
  bool calls = false;
  ast::walk(expr, [&](const ast::Expr& part) { calls |= std::holds_alternative<ast::Call>(part.node); });
  return calls;
}

bool may_skip_parts(const ast::Expr& expr) {
  return std::holds_alternative<ast::Conditional>(expr.node) ||
         std::holds_alternative<ast::Logical>(expr.node) ||
         std::holds_alternative<ast::Comprehension>(expr.node);
}

class UnreachedFinder {
 public:
  explicit UnreachedFinder(const Interpreter& interpreter) : interpreter_(interpreter) {}

  /// `previous` is the statement that leads into the block, if any.
  void search(const ast::Block& block, const ast::Stmt* previous = nullptr) {
    for (const ast::Stmt& statement : block) {
      if (!interpreter_.has_reached(statement.where)) {
        found.push_back({&statement.where, previous != nullptr && reads_epoch(*previous)});
        return;
      }
      search_inside(statement);
      previous = &statement;
    }
  }

  void search_if_called(const ast::Block& body) {
    if (!body.empty() && interpreter_.has_reached(body.front().where)) search(body);
  }

  std::vector<Unreached> found;

 private:
  void search_inside(const ast::Stmt& statement) {
    for (const ast::Expr* expr : ast::expressions_of(statement))
      ast::walk(*expr, [&](const ast::Expr& part) { search_parts(part); });
    if (const auto* branch = std::get_if<ast::If>(&statement.node)) {
      search(branch->body, &statement);
      search(branch->otherwise, &statement);
    } else if (const auto* loop = std::get_if<ast::For>(&statement.node)) {
      search(loop->body, &statement);
    } else if (const auto* with = std::get_if<ast::With>(&statement.node)) {
      search(with->body, &statement);
    }
  }

  void search_parts(const ast::Expr& expr) {
    if (!may_skip_parts(expr) || !interpreter_.has_reached(expr.where)) return;
    ast::for_each_child(expr, [&](const ast::Expr& part) {
      if (!interpreter_.has_reached(part.where) && calls_something(part))
        found.push_back({&part.where, reads_epoch(expr)});
    });
  }

  const Interpreter& interpreter_;
};

}  // namespace

std::vector<Unreached> find_unreached(const Config& config, const Interpreter& interpreter) {
  UnreachedFinder finder(interpreter);
  for (const PhaseConfig& phase : config.phases) {
    for (const ast::Block* block : {&phase.before, &phase.step, &phase.after}) finder.search(*block);
  }
  for (const FunctionConfig& function : config.functions) finder.search_if_called(function.body);
  for (const ModuleConfig& module : config.modules) {
    finder.search_if_called(module.forward.body);
    for (const FunctionConfig& method : module.methods) finder.search_if_called(method.body);
  }
  return std::move(finder.found);
}

}  // namespace culprit::engine
