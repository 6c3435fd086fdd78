#include "probes/run/phases.h"

#include <algorithm>

#include "engine/config/walk.h"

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

}  // namespace culprit::probes
