#include "cli/export/names.h"

#include <map>
#include <utility>

#include "engine/syntax/walk.h"

namespace culprit::cli {

using namespace engine;

namespace {

/// What is evaluated when a definition runs, and what is evaluated when its result is called.
struct Needs {
  NameUse to_define, to_call;
  bool is_placed = false, is_callable = false;
};

class Ordering {
 public:
  explicit Ordering(const Config& config) {
    std::vector<std::string> names;
    const auto needs_of = [&](Symbol name) -> Needs& { return needs_[names.emplace_back(name.text())]; };
    for (const ModuleConfig& module : config.modules) {
      Needs& needs = needs_of(module.name);
      needs.to_define.add(module.params);
      needs.to_define.add(module.forward.inputs);
      for (const FunctionConfig& method : module.methods) needs.to_define.add(method.inputs);
      for (const NamedExpr& layer : module.layers) needs.to_call.add(layer.value);
      needs.to_call.add(module.init);
    }
    for (const FunctionConfig& function : config.functions) {
      Needs& needs = needs_of(function.name);
      needs.to_define.add(function.inputs);
      needs.to_call.add(function);
    }
    for (const NamedExpr& object : config.objects) needs_of(object.name).to_define.add(object.value);
    for (const std::string& name : names) place(name);
  }

  std::vector<std::string> order;

 private:
  void place(const std::string& name) {
    Needs& needs = needs_.at(name);
    if (std::exchange(needs.is_placed, true)) return;
    prepare(needs.to_define);
    order.push_back(name);
  }

  void prepare(const NameUse& code) {
    for (const std::string& name : code.read) {
      const auto needed = needs_.find(name);
      if (needed == needs_.end()) continue;
      place(name);
      if (!std::exchange(needed->second.is_callable, true)) prepare(needed->second.to_call);
    }
  }

  std::map<std::string, Needs> needs_;
};

}  // namespace

void NameUse::add(const ast::Expr& expr) {
  ast::walk(expr, [this](const ast::Expr& part) {
    if (const auto* name = std::get_if<ast::Name>(&part.node)) read.insert(name->id.text());
    if (const auto* attribute = std::get_if<ast::Attribute>(&part.node))
      attributes.insert(attribute->name.text());
    if (const auto* loop = std::get_if<ast::Comprehension>(&part.node)) bind(*loop->target);
  });
}

void NameUse::bind(const ast::Expr& target) {
  if (const auto* name = std::get_if<ast::Name>(&target.node)) bound.insert(name->id.text());
  if (std::holds_alternative<ast::Tuple>(target.node) || std::holds_alternative<ast::List>(target.node)) {
    ast::for_each_child(target, [this](const ast::Expr& item) { bind(item); });
  }
}

void NameUse::add(const ast::ExprPtr& expr) {
  if (expr) add(*expr);
}

void NameUse::add(const ast::Block& block) {
  ast::walk(block, [this](const ast::Stmt& statement) {
    for (const ast::Expr* expr : ast::expressions_of(statement)) add(*expr);
    if (const auto* loop = std::get_if<ast::For>(&statement.node)) bind(*loop->target);
    if (const auto* assignment = std::get_if<ast::Assign>(&statement.node)) {
      for (const ast::ExprPtr& target : assignment->targets) bind(*target);
    }
  });
}

void NameUse::add(const std::vector<ast::Parameter>& parameters) {
  for (const ast::Parameter& parameter : parameters) {
    bound.insert(parameter.name.text());
    add(parameter.fallback);
  }
}

void NameUse::add(const FunctionConfig& function) {
  add(function.inputs);
  add(function.body);
}

NameUse names_in_loop(const Config& config) {
  NameUse names;
  for (const ModuleConfig& module : config.modules) {
    names.add(module.forward);
    for (const FunctionConfig& method : module.methods) names.add(method);
  }
  for (const FunctionConfig& function : config.functions) names.add(function);
  for (const PhaseConfig& phase : config.phases) {
    for (const ast::Block* block : {&phase.before, &phase.step, &phase.after}) names.add(*block);
  }
  return names;
}

NameUse names_in(const Config& config) {
  NameUse names = names_in_loop(config);
  for (const ModuleConfig& module : config.modules) {
    names.bound.insert(module.name.text());
    names.add(module.params);
    for (const NamedExpr& layer : module.layers) names.add(layer.value);
    names.add(module.init);
  }
  for (const FunctionConfig& function : config.functions) names.bound.insert(function.name.text());
  for (const NamedExpr& object : config.objects) {
    names.bound.insert(object.name.text());
    names.add(object.value);
  }
  for (const SplitConfig& split : config.data) {
    for (const ColumnConfig& column : split.columns) {
      names.bound.insert(column.name.text());
      names.add(column.generate);
    }
  }
  return names;
}

std::vector<std::string> definition_order(const Config& config) { return Ordering(config).order; }

}  // namespace culprit::cli
