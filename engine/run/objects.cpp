#include "engine/run/objects.h"

#include <algorithm>
#include <unordered_map>

#include "base/input_error.h"
#include "engine/lang/definitions.h"
#include "engine/run/split.h"
#include "engine/tensor/context.h"
#include "engine/values/nesting.h"

namespace culprit::engine {
namespace {

[[noreturn]] void refuse_cycle(std::span<const Symbol> cycle) {
  std::string path;
  for (const Symbol name : cycle) path += name.text() + " -> ";
  throw InputError("these objects need each other: " + path + cycle.front().text(),
                   "an object can name others, but not itself, directly or through them");
}

}  // namespace

void build_objects(const Config& config, Interpreter& interpreter, std::uint64_t seed) {
  for (const FunctionConfig& function : config.functions) {
    interpreter.set(function.name, define_function(function, interpreter));
  }
  for (const ModuleConfig& module : config.modules) {
    interpreter.set(module.name, std::make_shared<ModuleType>(module, interpreter));
  }

  std::unordered_map<std::uint32_t, const ast::Expr*> recipes;
  for (const NamedExpr& object : config.objects) recipes[object.name.id()] = object.value.get();
  std::vector<Symbol> under_way;
  const auto build = [&](Symbol name) -> std::optional<Value> {
    const auto recipe = recipes.find(name.id());
    if (recipe == recipes.end()) return std::nullopt;
    if (const auto again = std::ranges::find(under_way, name); again != under_way.end()) {
      refuse_cycle({again, under_way.end()});
    }
    // It is built as if from the top, whatever was running when it was first needed.
    const NestingGuard guard;
    const Scoped modes(context().modes, {.random = {derive_seed(seed, name.text())}});
    const Scoped site(context().site, {});
    const Scoped depth(context().call_depth, 0);
    under_way.push_back(name);
    const Value value = interpreter.evaluate(*recipe->second);
    under_way.pop_back();
    interpreter.set(name, value);
    return value;
  };
  const Scoped on_demand(interpreter.supply, build);
  for (const NamedExpr& object : config.objects) {
    if (interpreter.find(object.name) == nullptr) build(object.name);
  }
}

}  // namespace culprit::engine
