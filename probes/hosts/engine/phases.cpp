#include "probes/hosts/engine/phases.h"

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

}  // namespace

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
