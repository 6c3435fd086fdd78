#include "probes/repair/editor.h"

#include <algorithm>
#include <sstream>

#include "engine/run/run.h"
#include "engine/syntax/lexer.h"

namespace culprit::probes::repair {

std::optional<std::size_t> Constructor::place_of(std::string_view parameter) const {
  const auto found = std::ranges::find(parameters, engine::Symbol(parameter));
  return found != parameters.end() ? std::optional<std::size_t>(found - parameters.begin()) : std::nullopt;
}

Editor::Editor(const Incident& incident, const Source& source, engine::Run& run)
    : cause(incident.cause),
      symptom(incident.symptom),
      chain(incident.chain),
      source(source),
      run(run),
      at_cause(source.find(cause)),
      at_symptom(source.find(symptom)) {
  const auto& phases = source.config().phases;
  const auto found = std::ranges::find(phases, symptom.phase, &engine::PhaseConfig::name);
  if (found != phases.end()) phase = found - phases.begin();
}

Edit& Editor::offer(std::string description) {
  proposals_.push_back({std::move(description), Edit(source)});
  return proposals_.back().edit;
}

Edit& Editor::offer(std::string summary, const std::string& code) {
  if (const std::size_t gap = summary.find("{}"); gap != std::string::npos) summary.replace(gap, 2, code);
  return offer(std::move(summary));
}

const Stmt* Editor::line_of_step(const Stmt* statement) const {
  if (statement == nullptr || Span(*statement).snippet != block("step").index) return nullptr;
  return source.statements_around(*statement).front();
}

Operation Editor::operation_at(const Site& site) const {
  const Place place = source.find(site);
  Operation operation(place.expr);
  if (const auto* update = as<ast::AugmentedAssign>(place.statement);
      update != nullptr && place.expr == nullptr) {
    operation.name = op_at(site).stem;
    operation.operands = {update->target.get(), update->value.get()};
  }
  // `model.head(x)` looks like a method, but its name is a part of the running module's path.
  if (operation.is_method && (site.module + ".").find("." + operation.name + ".") != std::string::npos) {
    operation.is_method = false;
    operation.operands.erase(operation.operands.begin());
  }
  return operation;
}

bool Editor::is_written_out(const Operation& operation, const Site& site) {
  return operation.call == nullptr || operation.name.starts_with(op_at(site).stem);
}

std::string Editor::quote(Span span) const {
  constexpr std::size_t kLongest = 48;
  std::istringstream words(source.text(span));
  std::string text;
  for (std::string word; words >> word;) {
    if (text.size() > kLongest) return "`" + text + " ...`";
    text += (text.empty() ? "" : " ") + word;
  }
  return "`" + text + "`";
}

const engine::Value* Editor::variable(const std::string& name) const { return run.interpreter().find(name); }

engine::Module* Editor::module(std::string_view path) const {
  for (const auto& module : run.inventory().modules()) {
    if (module->path.text() == path) return module.get();
  }
  return nullptr;
}

Constructor Editor::constructor(std::string_view module_path) const {
  const engine::Module* made = module(module_path);
  return made != nullptr ? constructor(made->created_at, made->constructor_parameters) : Constructor();
}

Constructor Editor::constructor(const engine::ConfigSite& created_at,
                                std::vector<engine::Symbol> parameters) const {
  if (created_at.where == nullptr) return {};
  return {Operation(source.find(*created_at.where, {}).expr), std::move(parameters)};
}

std::string root_of(std::string_view path) { return std::string(path.substr(0, path.find('.'))); }

std::string code_for(std::string_view path) {
  std::istringstream parts{std::string(path)};
  std::string code;
  for (std::string part; std::getline(parts, part, '.');) {
    if (engine::is_name(part)) {
      code += (code.empty() ? "" : ".") + part;
    } else {
      code +=
          part.find_first_not_of("0123456789") == std::string::npos ? "[" + part + "]" : "['" + part + "']";
    }
  }
  return code;
}

std::string unscaling_for(const Source& source, const Operation& step) {
  if (!step.is({"step"}) || step.operands.size() != 2) return {};
  return fmt::format("{}.unscale_({})", source.text(*step.operands[0]), source.text(*step.operands[1]));
}

const Stmt* without_grad(const Source& source, const Stmt& statement) {
  for (const Stmt* outer : source.statements_around(statement)) {
    const auto* scope = as<ast::With>(outer);
    if (scope != nullptr && std::ranges::any_of(scope->managers, [&](const ast::ExprPtr& manager) {
          return Operation(manager.get()).is({"no_grad", "inference_mode"}) ||
                 source.text(*manager).ends_with("set_grad_enabled(False)");
        })) {
      return outer;
    }
  }
  return nullptr;
}

}  // namespace culprit::probes::repair
