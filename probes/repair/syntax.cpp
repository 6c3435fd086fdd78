#include "probes/repair/syntax.h"

#include <algorithm>

#include "engine/syntax/walk.h"

namespace culprit::probes::repair {
namespace {

std::string name_of(ast::BinaryOp op) {
  switch (op) {
    case ast::BinaryOp::Add: return "add";
    case ast::BinaryOp::Sub: return "sub";
    case ast::BinaryOp::Mul: return "mul";
    case ast::BinaryOp::Div: return "div";
    case ast::BinaryOp::Pow: return "pow";
    case ast::BinaryOp::MatMul: return "matmul";
    default: return "operator";
  }
}

/// Whether `owner.name(...)` calls a function or a layer, and not a method of `owner`.
bool holds_functions(const Expr* owner) {
  if (as<ast::Name>(owner) != nullptr && last_name(owner) == "self") return true;
  while (const auto* attribute = as<ast::Attribute>(owner)) owner = attribute->object.get();
  return is_one_of(last_name(owner), {"torch", "nn", "F", "optim", "math"});
}

/// The plain variables that the statement itself assigns, also inside tuples.
Exprs variables_set_by(const Stmt& statement) {
  Exprs targets, variables;
  if (const auto* loop = as<ast::For>(&statement)) targets.push_back(loop->target.get());
  if (const auto* assignment = as<ast::Assign>(&statement)) {
    for (const ast::ExprPtr& target : assignment->targets) targets.push_back(target.get());
  }
  while (!targets.empty()) {
    const Expr* target = targets.back();
    targets.pop_back();
    if (as<ast::Name>(target) != nullptr) variables.push_back(target);
    if (as<ast::Tuple>(target) != nullptr || as<ast::List>(target) != nullptr) {
      ast::for_each_child(*target, [&](const Expr& part) { targets.push_back(&part); });
    }
  }
  return variables;
}

void collect_first_reads(std::span<const Stmt> statements, Names& assigned, Names& read) {
  for (const Stmt& statement : statements) {
    const Exprs set = variables_set_by(statement);
    for (const Expr* expr : ast::expressions_of(statement)) {
      ast::walk(*expr, [&](const Expr& part) {
        if (as<ast::Name>(&part) == nullptr || std::ranges::count(set, &part) > 0) return;
        if (!assigned.contains(last_name(&part))) read.insert(last_name(&part));
      });
    }
    for (const Expr* variable : set) assigned.insert(last_name(variable));
    for (const ast::Block* block : blocks_of(statement)) {
      // A branch or a loop may not run, so what it assigns counts only inside it.
      Names inside = assigned;
      collect_first_reads(*block, as<ast::With>(&statement) != nullptr ? assigned : inside, read);
    }
  }
}

}  // namespace

bool is_one_of(std::string_view word, Words words) { return std::ranges::count(words, word) > 0; }

Operation::Operation(const Expr* expr) : expr(expr), call(as<ast::Call>(expr)) {
  if (const auto* binary = as<ast::Binary>(expr)) {
    name = name_of(binary->op);
    operands = {binary->left.get(), binary->right.get()};
  }
  if (call == nullptr) return;
  name = last_name(call->callee.get());
  const auto* attribute = as<ast::Attribute>(call->callee.get());
  is_method = attribute != nullptr && !holds_functions(attribute->object.get());
  if (is_method) operands.push_back(attribute->object.get());
  for (const ast::ExprPtr& argument : call->arguments) operands.push_back(argument.get());
}

const Expr* Operation::argument(std::string_view keyword, std::optional<std::size_t> place) const {
  if (call != nullptr) {
    for (const auto& [given, value] : call->keywords) {
      if (given.text() == keyword) return value.get();
    }
  }
  return place && *place < operands.size() ? operands[*place] : nullptr;
}

std::string last_name(const Expr* expr) {
  if (const auto* name = as<ast::Name>(expr)) return name->id.text();
  const auto* attribute = as<ast::Attribute>(expr);
  return attribute != nullptr ? attribute->name.text() : "";
}

const Expr* base_of(const Expr* expr) {
  for (;;) {
    const auto* attribute = as<ast::Attribute>(expr);
    if (const auto* subscript = as<ast::Subscript>(expr)) {
      expr = subscript->object.get();
    } else if (const Operation operation(expr); operation.is_method) {
      expr = operation.operands[0];
    } else if (attribute != nullptr && is_one_of(attribute->name.text(), {"data", "T", "mT"})) {
      expr = attribute->object.get();
    } else {
      return expr;
    }
  }
}

std::optional<double> number_in(const Expr* expr) {
  const auto* literal = as<ast::Literal>(expr);
  if (literal == nullptr) return std::nullopt;
  if (const auto* integer = std::get_if<std::int64_t>(&literal->value)) return *integer;
  const auto* real = std::get_if<double>(&literal->value);
  return real != nullptr ? std::optional(*real) : std::nullopt;
}

bool is_primary(const Expr& expr) {
  return as<ast::Name>(&expr) || as<ast::Attribute>(&expr) || as<ast::Call>(&expr) ||
         as<ast::Subscript>(&expr) || as<ast::List>(&expr) || as<ast::Literal>(&expr);
}

Exprs find_all(const Expr& expr, const std::function<bool(const Expr&)>& wanted) {
  Exprs found;
  ast::walk(expr, [&](const Expr& part) {
    if (wanted(part)) found.push_back(&part);
  });
  return found;
}

Exprs find_all(const Stmt& statement, const std::function<bool(const Expr&)>& wanted) {
  Exprs found;
  const auto search = [&](const Stmt& inner) {
    for (const Expr* expr : ast::expressions_of(inner)) {
      std::ranges::copy(find_all(*expr, wanted), std::back_inserter(found));
    }
  };
  search(statement);
  for (const ast::Block* block : blocks_of(statement)) ast::walk(*block, search);
  return found;
}

Exprs calls_of(const Stmt& statement, Words names) {
  return find_all(statement, [&](const Expr& expr) { return Operation(&expr).is(names); });
}

bool mentions(const Expr& expr, std::string_view name) {
  return !name.empty() && !find_all(expr, [&](const Expr& part) { return last_name(&part) == name; }).empty();
}

std::vector<const ast::Block*> blocks_of(const Stmt& statement) {
  if (const auto* branch = as<ast::If>(&statement)) return {&branch->body, &branch->otherwise};
  if (const auto* loop = as<ast::For>(&statement)) return {&loop->body};
  if (const auto* scope = as<ast::With>(&statement)) return {&scope->body};
  return {};
}

Names assigned_by(const Stmt& statement) {
  Names names;
  const auto collect = [&](const Stmt& inner) {
    for (const Expr* variable : variables_set_by(inner)) names.insert(last_name(variable));
    const auto* update = as<ast::AugmentedAssign>(&inner);
    if (update != nullptr && as<ast::Name>(update->target.get()))
      names.insert(last_name(update->target.get()));
  };
  collect(statement);
  for (const ast::Block* block : blocks_of(statement)) ast::walk(*block, collect);
  return names;
}

Names read_first(std::span<const Stmt> statements) {
  Names assigned, read;
  collect_first_reads(statements, assigned, read);
  return read;
}

bool overlap(const Names& some, const Names& others) {
  return std::ranges::any_of(some, [&](const std::string& name) { return others.contains(name); });
}

}  // namespace culprit::probes::repair
