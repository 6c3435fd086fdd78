// A config's own functions and module types.
#pragma once

#include "engine/config/config.h"
#include "engine/lang/interpreter.h"

namespace culprit::engine {

/// Both arguments must outlive the result.
Value define_function(const FunctionConfig& function, Interpreter& interpreter);

/// Calling it builds a module.
class ModuleType : public Object {
 public:
  ModuleType(const ModuleConfig& config, Interpreter& interpreter)
      : config(config), interpreter_(interpreter) {}

  std::string type_name() const override { return "type"; }
  std::optional<Value> attribute(Symbol name) override;
  Value call(Arguments arguments) override;

  const ModuleConfig& config;

 private:
  Interpreter& interpreter_;
};

}  // namespace culprit::engine
