#include "probes/hosts/engine/config_code.h"

#include <algorithm>

#include "engine/syntax/walk.h"

namespace culprit::probes {
namespace {

using namespace engine;

bool names(const ast::Block& block, Symbol method) {
  bool found = false;
  ast::walk(block, [&](const ast::Stmt& statement) {
    for (const ast::Expr* root : ast::expressions_of(statement)) {
      ast::walk(*root, [&](const ast::Expr& expr) {
        const auto* attribute = std::get_if<ast::Attribute>(&expr.node);
        found |= attribute != nullptr && attribute->name == method;
      });
    }
  });
  return found;
}

bool definitions_name(const Config& config, Symbol method) {
  const auto in_body = [&](const FunctionConfig& function) { return names(function.body, method); };
  return std::ranges::any_of(config.functions, in_body) ||
         std::ranges::any_of(config.modules, [&](const ModuleConfig& module) {
           return in_body(module.forward) || std::ranges::any_of(module.methods, in_body);
         });
}

/// Whether it is that variable or attribute, or an item of it.
bool is_part_of(const ast::Expr& expr, Symbol container) {
  if (const auto* item = std::get_if<ast::Subscript>(&expr.node)) return is_part_of(*item->object, container);
  const auto* name = std::get_if<ast::Name>(&expr.node);
  const auto* attribute = std::get_if<ast::Attribute>(&expr.node);
  return (name != nullptr && name->id == container) || (attribute != nullptr && attribute->name == container);
}

bool fills(const ast::Stmt& statement, Symbol container) {
  if (const auto* update = std::get_if<ast::AugmentedAssign>(&statement.node))
    return is_part_of(*update->target, container);
  if (const auto* assignment = std::get_if<ast::Assign>(&statement.node)) {
    const ast::Expr& target = *assignment->targets.front();
    return std::holds_alternative<ast::Subscript>(target.node) && is_part_of(target, container);
  }
  const auto* line = std::get_if<ast::Evaluate>(&statement.node);
  const auto* call = line != nullptr ? std::get_if<ast::Call>(&line->value->node) : nullptr;
  const auto* method = call != nullptr ? std::get_if<ast::Attribute>(&call->callee->node) : nullptr;
  return method != nullptr && is_part_of(*method->object, container) &&
         (method->name == "append" || method->name == "extend" || method->name == "insert" ||
          method->name == "update");
}

}  // namespace

const Location* statement_that_fills(const Config& config, Symbol container) {
  const Location* found = nullptr;
  const auto search = [&](const ast::Block& block) {
    ast::walk(block, [&](const ast::Stmt& statement) {
      if (found == nullptr && fills(statement, container)) found = &statement.where;
    });
  };
  for (const PhaseConfig& phase : config.phases) search(phase.step);
  for (const FunctionConfig& function : config.functions) search(function.body);
  for (const ModuleConfig& module : config.modules) {
    search(module.forward.body);
    for (const FunctionConfig& method : module.methods) search(method.body);
  }
  return found;
}

bool calls_method(const Config& config, Symbol method) {
  return definitions_name(config, method) ||
         std::ranges::any_of(config.phases, [&](const PhaseConfig& phase) {
           return names(phase.before, method) || names(phase.step, method) || names(phase.after, method);
         });
}

bool trains(const Config& config, const PhaseConfig& phase) {
  return phase.grad && (names(phase.step, "backward") || names(phase.after, "backward") ||
                        names(phase.step, "autograd") || definitions_name(config, "backward"));
}

bool always_runs(const ast::Block& block, const Location* expression) {
  bool may_leave = false;
  ast::walk(block, [&](const ast::Stmt& statement) {
    may_leave |= std::holds_alternative<ast::Break>(statement.node) ||
                 std::holds_alternative<ast::Continue>(statement.node);
  });
  return !may_leave && std::ranges::any_of(block, [&](const ast::Stmt& statement) {
    const auto* line = std::get_if<ast::Evaluate>(&statement.node);
    return line != nullptr && &line->value->where == expression;
  });
}

std::vector<Symbol> attributes_set_by_forward(const Config& config, Symbol type) {
  const auto module = std::ranges::find(config.modules, type, &ModuleConfig::name);
  if (module == config.modules.end()) return {};
  std::vector<Symbol> attributes;
  ast::walk(module->forward.body, [&](const ast::Stmt& statement) {
    const auto* plain = std::get_if<ast::Assign>(&statement.node);
    const auto* augmented = std::get_if<ast::AugmentedAssign>(&statement.node);
    if (plain == nullptr && augmented == nullptr) return;
    const auto* target =
        std::get_if<ast::Attribute>(&(plain ? plain->targets.front() : augmented->target)->node);
    const auto* owner = target ? std::get_if<ast::Name>(&target->object->node) : nullptr;
    if (owner != nullptr && owner->id == "self" && std::ranges::count(attributes, target->name) == 0) {
      attributes.push_back(target->name);
    }
  });
  return attributes;
}

}  // namespace culprit::probes
