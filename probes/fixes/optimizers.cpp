// What an optimizer is given, and when it is called.
#include <algorithm>
#include <cmath>

#include "engine/run/run.h"
#include "probes/fixes/fault.h"

namespace culprit::probes::fixes {
namespace {

struct Optimizer {
  std::string name;
  Constructor made;
};

/// The optimizer that the cause names, or all of them if it names none.
std::vector<Optimizer> optimizers_at(const Fault& fault) {
  std::vector<Optimizer> all, named;
  const Names at_cause =
      fault.at_cause.statement != nullptr ? read_first(*fault.at_cause.statement) : Names();
  for (const auto& optimizer : fault.run.inventory().optimizers()) {
    const Optimizer entry{optimizer->name.text(),
                          fault.constructor(optimizer->created_at, optimizer->constructor_parameters)};
    if (!entry.made) continue;
    all.push_back(entry);
    if (at_cause.contains(entry.name) || fault.cause.pointer == "/objects/" + entry.name)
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

/// Every learning rate that is written down for it: its own, its groups' and a scheduler's peak.
Exprs rates_of(const Fault& fault, const Optimizer& optimizer) {
  Exprs rates;
  if (const Expr* own = optimizer.made.argument("lr")) rates.push_back(own);
  for (const Expr* group :
       find_all(*optimizer.made.call.expr, [](const Expr& part) { return as<ast::Dict>(&part); })) {
    for (const auto& [key, value] : as<ast::Dict>(group)->items) {
      if (is_one_of(fault.source.text(*key), {"'lr'", "\"lr\""})) rates.push_back(value.get());
    }
  }
  for (const Expr* scheduler : fault.source.calls_of({"OneCycleLR", "CyclicLR"})) {
    const Operation call(scheduler);
    const Expr* peak = call.argument("max_lr", call.is({"CyclicLR"}) ? 2 : 1);
    if (peak != nullptr && mentions(*scheduler, optimizer.name)) rates.push_back(peak);
  }
  return rates;
}

void divide(const Source& source, Edit& edit, const Expr& rate, double divisor) {
  const Exprs constants = source.constants_behind(rate);
  if (constants.empty()) edit.append(rate, fmt::format(" / {}", divisor));
  for (const Expr* constant : constants)
    edit.replace(*constant, fmt::format("{:g}", *number_in(constant) / divisor));
}

/// The factors of an update that is written by hand: `lr` in `p -= lr * p.grad`.
Exprs manual_rates(const Fault& fault) {
  if (fault.at_cause.statement == nullptr) return {};
  Exprs rates;
  for (const Expr* expr :
       find_all(*fault.at_cause.statement, [](const Expr& part) { return mentions(part, "grad"); })) {
    const Operation product(expr);
    if (const Expr* alpha = product.argument("alpha")) rates.push_back(alpha);
    if (!product.is({"mul"})) continue;
    std::ranges::copy_if(product.operands, std::back_inserter(rates),
                         [](const Expr* factor) { return !mentions(*factor, "grad"); });
  }
  rates.resize(std::min<std::size_t>(rates.size(), 1));
  return rates;
}

void lower_rates(Fault& fault, double divisor) {
  Edit& edit =
      fault.offer(fmt::format("divide the learning rate by {}; training then takes smaller steps", divisor));
  const Exprs manual = manual_rates(fault);
  for (const Expr* rate : manual) divide(fault.source, edit, *rate, divisor);
  const auto current = fault.evidence["lr"].number();
  if (!manual.empty() || !current) return;
  for (const Optimizer& optimizer : optimizers_at(fault)) {
    const Exprs rates = rates_of(fault, optimizer);
    if (rates.empty()) optimizer.made.set(edit, "lr", fmt::format("{:g}", *current / divisor));
    for (const Expr* rate : rates) divide(fault.source, edit, *rate, divisor);
  }
}

void clip_gradients(Fault& fault) {
  Edit& edit =
      fault.offer("clip the gradients to a norm of 1 before each step; this changes the large updates",
                  "clip the gradients");
  for (const Optimizer& optimizer : optimizers_at(fault)) {
    const std::string name = code_for(optimizer.name);
    const Expr* given = optimizer.made.argument("params");
    if (given == nullptr || !find_all(*given, [](const Expr& part) { return as<ast::Dict>(&part); }).empty())
      continue;
    for (const Stmt* step : steps_of(fault.source, optimizer.name)) {
      const Operation call(calls_of(*step, {"step"}).front());
      if (call.operands.size() > 1)
        edit.insert_before(*step, fmt::format("{}.unscale_({})", fault.source.text(*call.input()), name));
      edit.insert_before(*step, fmt::format("nn.utils.clip_grad_norm_({}, 1.0)", fault.source.text(*given)));
    }
  }
}

/// Code for a list of the parameters. It names a whole module where all that it has is among them.
std::string list_of(const Fault& fault, const Names& parameters) {
  std::string code;
  Names listed;
  for (const auto& module : fault.run.inventory().modules()) {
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

/// Says whether an optimizer that is never stepped holds the parameter.
bool step_idle_optimizer(Fault& fault, const std::string& parameter) {
  for (const auto& optimizer : fault.run.inventory().optimizers()) {
    const auto is_it = [&](const engine::Tensor& held) { return held->name.text() == parameter; };
    if (std::ranges::none_of(optimizer->parameters(), is_it)) continue;
    if (!steps_of(fault.source, optimizer->name.text()).empty()) return true;
    const std::string name = code_for(optimizer->name.text());
    fault.offer(fmt::format("call {}.step() at the end of each step", name), "to an optimizer")
        .add_line(fault.block("step"), name + ".step()")
        .add_line(fault.block("step"), name + ".zero_grad()");
    return true;
  }
  return false;
}

}  // namespace

void slow_the_growth(Fault& fault) {
  lower_rates(fault, 10);
  lower_rates(fault, 100);
  // A rate so wild that even a hundredth of it is large.
  if (const double rate = fault.evidence["lr"].number().value_or(0); rate > 2) {
    lower_rates(fault, std::pow(10, std::ceil(std::log10(rate)) + 2));
  }
  if (fault.evidence["lr"].known()) clip_gradients(fault);
}

void raise_optimizer_eps(Fault& fault) {
  const auto set = [&](const std::string& eps) {
    Edit& edit = fault.offer(
        fmt::format("set the optimizer's eps to {}; updates from tiny gradients then shrink", eps));
    for (const Optimizer& optimizer : optimizers_at(fault)) {
      if (optimizer.made.place_of("eps")) optimizer.made.set(edit, "eps", eps);
    }
  };
  if (fault.evidence["dtype"].is("float16")) {
    set("1e-4");
    set("1e-3");
  } else if (fault.evidence["eps"].number() < 1e-8) {
    set("1e-8");
  }
}

void fix_missing_zero_grad(Fault& fault) {
  const std::string optimizer = fault.evidence["optimizer"].text(),
                    call = code_for(optimizer) + ".zero_grad()";
  Edit& edit = fault.offer(fmt::format("call {} after each of its steps", call), "zero_grad()");
  for (const Stmt* step : steps_of(fault.source, optimizer)) edit.insert_after(*step, call);
}

void fix_untrained_parameter(Fault& fault) {
  Names parameters;
  for (const Fact name : fault.evidence["parameters"].items()) parameters.insert(name.text());
  if (parameters.empty() || step_idle_optimizer(fault, *parameters.begin())) return;
  const std::string more = list_of(fault, parameters);
  for (const Optimizer& optimizer : optimizers_at(fault)) {
    const Expr* given = optimizer.made.argument("params");
    if (given == nullptr) continue;
    const std::string old = fault.source.text(*given);
    const bool groups = !find_all(*given, [](const Expr& part) { return as<ast::Dict>(&part); }).empty();
    const bool is_list = as<ast::List>(given) != nullptr || Operation(given).is({"list", "add"});
    fault
        .offer(fmt::format("if they should learn, give the parameters to {}", optimizer.name),
               "to an optimizer")
        .replace(*given, (is_list ? old : "list(" + old + ")") + " + " +
                             (groups ? "[{'params': " + more + "}]" : more));
  }
}

}  // namespace culprit::probes::fixes
