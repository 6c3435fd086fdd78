#include "engine/run/names.h"

#include <fmt/core.h>

#include <set>

#include "base/input_error.h"
#include "engine/lang/library.h"
#include "engine/lang/members.h"
#include "engine/ops/op.h"
#include "engine/syntax/walk.h"

namespace culprit::engine {
namespace {

class NameChecker {
 public:
  explicit NameChecker(const NameChecker* outer = nullptr) : outer_(outer) {}

  void declare(Symbol name) { declared_.insert(name.text()); }

  /// Every variable that the block assigns, wherever it does.
  void declare_variables(const ast::Block& block) {
    ast::walk(block, [&](const ast::Stmt& statement) {
      if (const auto* loop = std::get_if<ast::For>(&statement.node)) declare_target(*loop->target);
      if (const auto* assignment = std::get_if<ast::Assign>(&statement.node)) {
        for (const ast::ExprPtr& target : assignment->targets) declare_target(*target);
      }
    });
  }

  /// A checker for the inside of a function.
  NameChecker inside(const std::vector<ast::Parameter>& inputs, const ast::Block& body, bool has_self) const {
    NameChecker inner(this);
    for (const ast::Parameter& input : inputs) {
      if (input.fallback) check(*input.fallback);
      inner.declare(input.name);
    }
    if (has_self) inner.declare("self");
    inner.declare_variables(body);
    return inner;
  }

  void check(const FunctionConfig& function, bool has_self) const {
    inside(function.inputs, function.body, has_self).check(function.body);
  }

  void check(const ast::Block& block) const {
    ast::walk(block, [&](const ast::Stmt& statement) {
      for (const ast::Expr* expr : ast::expressions_of(statement)) check(*expr);
    });
  }

  /// Returns the expression's value if it names something in the library.
  std::optional<Value> check(const ast::Expr& expr) const {
    try {
      return check_node(expr);
    } catch (InputError& error) {
      if (!error.where) error.where = expr.where;
      throw;
    }
  }

 private:
  std::optional<Value> check_node(const ast::Expr& expr) const {
    if (const auto* name = std::get_if<ast::Name>(&expr.node)) return check_name(name->id);
    if (const auto* attribute = std::get_if<ast::Attribute>(&expr.node)) {
      const std::optional<Value> owner = check(*attribute->object);
      if (!owner || owner->object<Namespace>() == nullptr) return std::nullopt;
      return get_attribute(*owner, attribute->name);
    }
    if (const auto* call = std::get_if<ast::Call>(&expr.node)) {
      check_call(*call);
    } else if (const auto* loop = std::get_if<ast::Comprehension>(&expr.node)) {
      NameChecker inner(this);
      inner.declare_target(*loop->target);
      ast::for_each_child(expr, [&](const ast::Expr& child) { inner.check(child); });
    } else {
      ast::for_each_child(expr, [&](const ast::Expr& child) { check(child); });
    }
    return std::nullopt;
  }

  std::optional<Value> check_name(Symbol name) const {
    for (const NameChecker* scope = this; scope != nullptr; scope = scope->outer_) {
      if (scope->declared_.contains(name.text())) return std::nullopt;
    }
    if (auto value = library().attribute(name)) return value;
    std::vector<std::string> known = library().member_names();
    for (const NameChecker* scope = this; scope != nullptr; scope = scope->outer_)
      known.insert(known.end(), scope->declared_.begin(), scope->declared_.end());
    throw InputError(fmt::format("unknown name `{}`", name.text()), suggest_spelling(name.text(), known));
  }

  void check_call(const ast::Call& call) const {
    const Value callee = check(*call.callee).value_or(Value());
    const auto* op = callee.object<OpFunction>();
    const auto* function = callee.object<NativeFunction>();
    const Native* native = op ? &op->op.function : function ? &function->native : nullptr;
    for (const ast::ExprPtr& argument : call.arguments) check(*argument);
    for (const auto& [keyword, value] : call.keywords) {
      if (native != nullptr) native->signature().check_keyword(keyword);
      check(*value);
    }
  }

  void declare_target(const ast::Expr& target) {
    if (const auto* name = std::get_if<ast::Name>(&target.node)) declare(name->id);
    if (std::holds_alternative<ast::Tuple>(target.node) || std::holds_alternative<ast::List>(target.node)) {
      ast::for_each_child(target, [&](const ast::Expr& part) { declare_target(part); });
    }
  }

  const NameChecker* outer_;
  std::set<std::string> declared_;
};

}  // namespace

void check_names(const Config& config) {
  NameChecker names;
  for (const NamedExpr& object : config.objects) names.declare(object.name);
  for (const ModuleConfig& module : config.modules) names.declare(module.name);
  for (const FunctionConfig& function : config.functions) names.declare(function.name);
  for (const NamedExpr& object : config.objects) names.check(*object.value);
  for (const SplitConfig& split : config.data) {
    for (const ColumnConfig& column : split.columns) {
      if (column.generate) names.check(*column.generate);
    }
  }

  names.declare("epoch");
  names.declare("step");
  for (const PhaseConfig& phase : config.phases) {
    for (const ColumnConfig& column : config.data[phase.split].columns) names.declare(column.name);
    for (const ast::Block* block : {&phase.before, &phase.step, &phase.after})
      names.declare_variables(*block);
  }
  for (const PhaseConfig& phase : config.phases) {
    for (const ast::Block* block : {&phase.before, &phase.step, &phase.after}) names.check(*block);
  }
  for (const FunctionConfig& function : config.functions) names.check(function, false);
  for (const ModuleConfig& module : config.modules) {
    const NameChecker constructor = names.inside(module.params, module.init, true);
    for (const NamedExpr& layer : module.layers) constructor.check(*layer.value);
    constructor.check(module.init);
    names.check(module.forward, true);
    for (const FunctionConfig& method : module.methods) names.check(method, true);
  }
}

}  // namespace culprit::engine
