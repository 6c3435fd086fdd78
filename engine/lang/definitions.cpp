#include "engine/lang/definitions.h"

#include <algorithm>

#include "base/input_error.h"
#include "engine/nn/module.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/values/nesting.h"
#include "engine/values/snapshot.h"

namespace culprit::engine {
namespace {

/// The frame and the depth of one call into a config's code.
class Activation {
 public:
  Activation(Interpreter& interpreter, Symbol callee, const std::vector<ast::Parameter>& inputs,
             Arguments arguments, const Value& self) {
    static const Symbol self_name("self");
    if (arguments.positional.size() > inputs.size()) {
      refuse("{}() takes at most {} arguments, but got {}", callee.text(), inputs.size(),
             arguments.positional.size());
    }
    for (const auto& keyword : arguments.keywords) check_keyword(callee, inputs, keyword.first);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const ast::Parameter& input = inputs[i];
      const auto named = std::ranges::find(arguments.keywords, input.name, &std::pair<Symbol, Value>::first);
      const bool by_name = named != arguments.keywords.end(), by_position = i < arguments.positional.size();
      if (by_name && by_position) refuse("{}() got two values for `{}`", callee.text(), input.name.text());
      if (!by_name && !by_position && !input.fallback) {
        refuse("{}() is missing the argument `{}`", callee.text(), input.name.text());
      }
      frame.variables.emplace_back(input.name, by_position ? std::move(arguments.positional[i])
                                               : by_name   ? std::move(named->second)
                                                           : interpreter.evaluate(*input.fallback));
    }
    if (!self.is_none()) frame.variables.emplace_back(self_name, self);
  }

  Interpreter::Frame frame;

 private:
  static void check_keyword(Symbol callee, const std::vector<ast::Parameter>& inputs, Symbol keyword) {
    if (std::ranges::count(inputs, keyword, &ast::Parameter::name) > 0) return;
    std::vector<std::string> known;
    known.reserve(inputs.size());
    for (const ast::Parameter& input : inputs) known.push_back(input.name.text());
    throw InputError(fmt::format("{}() has no argument `{}`", callee.text(), keyword.text()),
                     suggest_spelling(keyword.text(), known));
  }

  NestingGuard guard_;
  Scoped<int> depth_{context().call_depth, context().call_depth + 1};
};

Value run_function(const FunctionConfig& function, Interpreter& interpreter, Arguments arguments,
                   const Value& self) {
  Activation call(interpreter, function.name, function.inputs, std::move(arguments), self);
  interpreter.run(function.body, &call.frame);
  return std::move(call.frame.returned);
}

class Function : public Object {
 public:
  Function(const FunctionConfig& config, Interpreter& interpreter, std::shared_ptr<Module> self)
      : config_(config), interpreter_(interpreter), self_(std::move(self)) {}

  std::string type_name() const override { return "function"; }
  void keep(Snapshot& snapshot) override { snapshot.visit(self_); }

  Value call(Arguments arguments) override {
    Symbol& module = context().site.module;
    const Scoped inside(module, self_ && self_->path != Symbol() ? self_->path : module);
    return run_function(config_, interpreter_, std::move(arguments), self_);
  }

 private:
  const FunctionConfig& config_;
  Interpreter& interpreter_;
  std::shared_ptr<Module> self_;  ///< Set for a method.
};

class ConfigModule : public Module {
 public:
  ConfigModule(const ModuleConfig& config, Interpreter& interpreter)
      : Module(config.name.text()), config_(config), interpreter_(interpreter) {}

  std::shared_ptr<Module> shallow_copy() const override { return std::make_shared<ConfigModule>(*this); }

  Value forward(Arguments arguments) override {
    return run_function(config_.forward, interpreter_, std::move(arguments), shared_from_this());
  }

  std::optional<Value> attribute(Symbol name) override {
    static const Symbol type("__class__");
    if (name == type) return *interpreter_.find(config_.name);
    const auto method = std::ranges::find(config_.methods, name, &FunctionConfig::name);
    if (method == config_.methods.end()) return Module::attribute(name);
    return std::make_shared<Function>(*method, interpreter_,
                                      std::static_pointer_cast<Module>(shared_from_this()));
  }

  std::vector<std::string> member_names() const override {
    std::vector<std::string> names = Module::member_names();
    for (const FunctionConfig& method : config_.methods) names.push_back(method.name.text());
    return names;
  }

 private:
  const ModuleConfig& config_;
  Interpreter& interpreter_;
};

}  // namespace

Value define_function(const FunctionConfig& function, Interpreter& interpreter) {
  return std::make_shared<Function>(function, interpreter, nullptr);
}

std::optional<Value> ModuleType::attribute(Symbol name) {
  return name == "__name__" ? std::optional<Value>(config.name.text()) : std::nullopt;
}

Value ModuleType::call(Arguments arguments) {
  const auto module = std::make_shared<ConfigModule>(config, interpreter_);
  Activation call(interpreter_, config.name, config.params, std::move(arguments), module);
  for (const auto& [name, expr] : config.layers) {
    const Value layer = interpreter_.evaluate(*expr, &call.frame);
    if (layer.is_tensor() && !layer.tensor()->is_parameter) {
      module->add(name, layer, Module::Role::Buffer);
    } else {
      module->set_attribute(name, layer);
    }
  }
  interpreter_.run(config.init, &call.frame);
  return module;
}

}  // namespace culprit::engine
