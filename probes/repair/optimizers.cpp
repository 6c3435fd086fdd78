// What an optimizer is given, and when it is called.
#include <algorithm>

#include "engine/run/run.h"
#include "probes/repair/editor.h"

namespace culprit::probes::repair {
namespace {

struct Optimizer {
  std::string name;
  Constructor made;
};

/// The optimizer that the cause names, or all of them if it names none.
std::vector<Optimizer> optimizers_at(const Editor& editor) {
  std::vector<Optimizer> all, named;
  const Names at_cause =
      editor.at_cause.statement != nullptr ? read_first(*editor.at_cause.statement) : Names();
  for (const auto& optimizer : editor.run.inventory().optimizers()) {
    const Optimizer entry{optimizer->name.text(),
                          editor.constructor(optimizer->created_at, optimizer->constructor_parameters)};
    if (!entry.made) continue;
    all.push_back(entry);
    if (at_cause.contains(entry.name) || editor.cause.pointer == "/objects/" + entry.name)
      named.push_back(entry);
  }
  return named.empty() ? all : named;
}

/// The statements that step it, as `optimizer.step()` or `scaler.step(optimizer)`.
std::vector<const Stmt*> steps_of(const Source& source, const std::string& optimizer) {
  std::vector<const Stmt*> steps;
  for (const Expr* call : source.calls_of({"step"})) {
    const auto is_it = [&](const Expr* operand) { return source.text(*operand) == code_for(optimizer); };
    if (std::ranges::any_of(Operation(call).operands, is_it))
      steps.push_back(source.statements_around(*call).back());
  }
  return steps;
}

Exprs groups_in(const Expr& parameters) {
  return find_all(parameters, [](const Expr& part) { return as<ast::Dict>(&part); });
}

/// Every learning rate that is written down for it: its own, its groups' and a scheduler's peak.
Exprs rates_of(const Editor& editor, const Optimizer& optimizer) {
  Exprs rates;
  if (const Expr* own = optimizer.made.argument("lr")) rates.push_back(own);
  for (const Expr* group : groups_in(*optimizer.made.call.expr)) {
    for (const auto& [key, value] : as<ast::Dict>(group)->items) {
      if (is_one_of(editor.source.text(*key), {"'lr'", "\"lr\""})) rates.push_back(value.get());
    }
  }
  for (const Expr* scheduler : editor.source.calls_of({"OneCycleLR", "CyclicLR"})) {
    const Operation call(scheduler);
    const Expr* peak = call.argument("max_lr", call.is({"CyclicLR"}) ? 2 : 1);
    if (peak != nullptr && mentions(*scheduler, optimizer.name)) rates.push_back(peak);
  }
  return rates;
}

/// Where they are set, unless one is computed. It may come from another's constant, as `lr * 0.1` does.
void divide(const Source& source, Edit& edit, const Exprs& rates, double divisor) {
  const auto is_computed = [&](const Expr* rate) { return source.constants_behind(*rate).empty(); };
  const bool keeps_constants = std::ranges::any_of(rates, is_computed);
  for (const Expr* rate : rates) {
    if (keeps_constants && !number_in(rate)) {
      edit.append(*rate, fmt::format(" / {}", divisor));
      continue;
    }
    for (const Expr* constant : source.constants_behind(*rate))
      edit.replace(*constant, fmt::format("{:g}", *number_in(constant) / divisor));
  }
}

/// The factors of an update that is written by hand: `lr` in `p -= lr * p.grad`.
Exprs manual_rates(const Editor& editor) {
  if (editor.at_cause.statement == nullptr) return {};
  Exprs rates;
  for (const Expr* expr :
       find_all(*editor.at_cause.statement, [](const Expr& part) { return mentions(part, "grad"); })) {
    const Operation product(expr);
    if (const Expr* alpha = product.argument("alpha")) rates.push_back(alpha);
    if (!product.is({"mul"})) continue;
    std::ranges::copy_if(product.operands, std::back_inserter(rates),
                         [](const Expr* factor) { return !mentions(*factor, "grad"); });
  }
  rates.resize(std::min<std::size_t>(rates.size(), 1));
  return rates;
}

/// Code for a list of the parameters. It names a whole module where all that it has is among them.
std::string list_of(const Editor& editor, const Names& parameters) {
  std::string code;
  Names listed;
  for (const auto& module : editor.run.inventory().modules()) {
    Names own;
    for (const auto& [key, tensor] : module->named_parameters()) own.insert(tensor->name.text());
    if (own.empty() || overlap(own, listed) || !std::ranges::includes(parameters, own)) continue;
    code += fmt::format(" + list({}.parameters())", code_for(module->path.text()));
    listed.merge(own);
  }
  for (const std::string& name : parameters) {
    if (!listed.contains(name)) code += fmt::format(" + [{}]", code_for(name));
  }
  return code.substr(std::string_view(" + ").size());
}

}  // namespace

void apply(Editor& editor, const change::DivideLearningRate& change) {
  const auto& [divisor, current] = change;
  Edit& edit =
      editor.offer(fmt::format("divide the learning rate by {}; training then takes smaller steps", divisor));
  Exprs rates = manual_rates(editor);
  if (rates.empty() && current) {
    for (const Optimizer& optimizer : optimizers_at(editor)) {
      const Exprs own = rates_of(editor, optimizer);
      if (own.empty()) optimizer.made.set(edit, "lr", fmt::format("{:g}", *current / divisor));
      rates.insert(rates.end(), own.begin(), own.end());
    }
  }
  divide(editor.source, edit, rates, divisor);
}

void apply(Editor& editor, const change::ClipGradients& /*change*/) {
  Edit& edit =
      editor.offer("clip the gradients to a norm of 1 before each step; this changes the large updates");
  for (const Optimizer& optimizer : optimizers_at(editor)) {
    const Expr* given = optimizer.made.argument("params");
    if (given == nullptr || !groups_in(*given).empty()) continue;
    for (const Stmt* step : steps_of(editor.source, optimizer.name)) {
      const std::string unscaling =
          unscaling_for(editor.source, Operation(calls_of(*step, {"step"}).front()));
      if (!unscaling.empty()) edit.insert_before(*step, unscaling);
      edit.insert_before(*step, fmt::format("nn.utils.clip_grad_norm_({}, 1.0)", editor.source.text(*given)));
    }
  }
}

void apply(Editor& editor, const change::SetOptimizerEpsilon& change) {
  Edit& edit =
      editor.offer("set the optimizer's eps to {}; updates from tiny gradients then shrink", change.value);
  for (const Optimizer& optimizer : optimizers_at(editor)) {
    if (optimizer.made.place_of("eps")) optimizer.made.set(edit, "eps", change.value);
  }
}

void apply(Editor& editor, const change::InsertAfterStep& change) {
  const std::string call = code_for(change.optimizer) + "." + change.method;
  Edit& edit = editor.offer(change.summary, call);
  for (const Stmt* step : steps_of(editor.source, change.optimizer)) edit.insert_after(*step, call);
}

void apply(Editor& editor, const change::CallStep& change) {
  if (!steps_of(editor.source, change.optimizer).empty()) return;
  const std::string name = code_for(change.optimizer);
  editor.offer("call {}.step() at the end of each step", name)
      .add_line(editor.block("step"), name + ".step()")
      .add_line(editor.block("step"), name + ".zero_grad()");
}

void apply(Editor& editor, const change::UnscaleFirst& /*change*/) {
  const std::string call = unscaling_for(editor.source, Operation(editor.at_symptom.expr));
  if (editor.at_cause.statement == nullptr || call.empty()) return;
  editor.offer("call {} before clipping", call).insert_before(*editor.at_cause.statement, call);
}

void apply(Editor& editor, const change::StepEachEpoch& change) {
  // A plateau's step takes a metric, which only its author can name.
  const engine::Value* scheduler = editor.variable(change.scheduler);
  if (scheduler == nullptr || scheduler->type_name() == "ReduceLROnPlateau") return;
  const std::string call = code_for(change.scheduler) + ".step()";
  Edit& edit = editor.offer("call {} once after each epoch", call).add_line(editor.block("after"), call);
  for (const Stmt* step : steps_of(editor.source, change.scheduler)) edit.remove(*step);
}

void apply(Editor& editor, const change::StepEachUpdate& change) {
  if (change.scheduler.empty() || editor.at_symptom.statement == nullptr) return;
  const std::string call = code_for(change.scheduler) + ".step()";
  editor.offer("call {} after each step of the optimizer", call)
      .insert_after(*editor.at_symptom.statement, call);
}

void apply(Editor& editor, const change::AddToOptimizer& change) {
  if (change.parameters.empty()) return;
  const std::string more = list_of(editor, {change.parameters.begin(), change.parameters.end()});
  for (const Optimizer& optimizer : optimizers_at(editor)) {
    const Expr* given = optimizer.made.argument("params");
    if (given == nullptr) continue;
    const std::string old = editor.source.text(*given);
    const bool groups = !groups_in(*given).empty();
    const bool is_list = as<ast::List>(given) != nullptr || Operation(given).is({"list", "add"});
    editor.offer(fmt::format("if they should learn, give the parameters to {}", optimizer.name))
        .replace(*given, (is_list ? old : "list(" + old + ")") + " + " +
                             (groups ? "[{'params': " + more + "}]" : more));
  }
}

}  // namespace culprit::probes::repair
