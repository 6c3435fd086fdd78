// Graphs that are used twice, carried from step to step, or cut.
#include <algorithm>

#include "engine/run/run.h"
#include "engine/values/containers.h"
#include "probes/fixes/fault.h"

namespace culprit::probes::fixes {
namespace {

using engine::Value;

bool holds_graph(const Value* value) {
  bool found = false;
  if (value != nullptr) {
    engine::for_each_tensor(*value,
                            [&](const engine::Tensor& tensor) { found |= tensor->history.node != nullptr; });
  }
  return found;
}

/// Code for `value`, which is called `name`, with each of its tensors detached.
std::string detached(const std::string& name, const Value& value, int depth = 0) {
  const std::string item = depth == 0 ? "t" : fmt::format("t{}", depth);
  if (const auto* sequence = value.object<engine::Sequence>();
      sequence != nullptr && !sequence->items.empty()) {
    const std::string loop =
        fmt::format("{} for {} in {}", detached(item, sequence->items.back(), depth + 1), item, name);
    return sequence->is_list ? "[" + loop + "]" : "tuple(" + loop + ")";
  }
  if (const auto* dict = value.object<engine::Dict>(); dict != nullptr && !dict->entries().empty()) {
    return fmt::format("{{key: {} for key, {} in {}.items()}}",
                       detached(item, dict->entries().back().second, depth + 1), item, name);
  }
  return name + ".detach()";
}

Names assigned_in(const ast::Block& block) {
  Names names;
  for (const Stmt& statement : block) names.merge(assigned_by(statement));
  return names;
}

Exprs backward_calls(const Snippet& snippet) {
  Exprs calls;
  for (const Stmt& statement : snippet.block) {
    std::ranges::copy(calls_of(statement, {"backward", "grad"}), std::back_inserter(calls));
  }
  return calls;
}

/// The last backward of a step has no reason left to keep the graph.
void free_the_graph(const Fault& fault, Edit& edit) {
  const Exprs calls = backward_calls(fault.block("step"));
  if (calls.empty() || fault.source.statements_around(*calls.back()).size() > 1) return;
  if (const Expr* flag = Operation(calls.back()).argument("retain_graph")) edit.remove_argument(*flag);
}

/// Has each step compute what was computed once, before the loop, from weights that change.
void compute_in_each_step(Fault& fault, const Names& stale) {
  const Snippet& step = fault.block("step");
  if (stale.empty() || step.block.empty()) return;
  Edit& edit = fault.offer(
      fmt::format("compute `{}` anew in each step, from the weights as they are then", *stale.begin()),
      "compute it anew");
  for (const Snippet& snippet : fault.source.snippets()) {
    if (snippet.pointer == "/objects/" + snippet.owner && holds_graph(fault.variable(snippet.owner))) {
      edit.insert_before(step.block.front(), snippet.owner + " = " + snippet.text);
    }
  }
  for (const Stmt& line : fault.block("before").block) {
    if (std::ranges::any_of(assigned_by(line),
                            [&](const auto& name) { return holds_graph(fault.variable(name)); })) {
      edit.remove(line).insert_before(step.block.front(), fault.source.text(line));
    }
  }
  free_the_graph(fault, edit);
}

/// In a GAN, the first loss should not reach the network that made its input.
void detach_for_first_loss(Fault& fault, const Expr& first_backward) {
  const Stmt* line = fault.source.statements_around(first_backward).front();
  const ast::Block& block = fault.block("step").block;
  const Names shared = read_first({line + 1, block.data() + block.size()});
  Names needed = read_first(*line);
  Exprs uses;
  while (line-- != block.data()) {
    const Names assigned = assigned_by(*line);
    if (!overlap(assigned, needed) || overlap(assigned, shared)) continue;
    needed.merge(read_first(*line));
    for (const Expr* use : find_all(*line, [](const Expr& part) { return as<ast::Name>(&part); })) {
      const Value* value = fault.variable(last_name(use));
      if (!shared.contains(last_name(use)) || !holds_graph(value) || !value->is_tensor()) continue;
      uses.push_back(use);
    }
  }
  if (uses.empty()) return;
  Edit& edit =
      fault.offer(fmt::format("detach {} for the first loss, which then no longer trains what made it",
                              fault.quote(*uses.front())),
                  "detach() its input");
  for (const Expr* use : uses) edit.append(*use, ".detach()");
}

void keep_graph_in_place(Fault& fault, const Stmt& statement) {
  const Source& source = fault.source;
  if (const Stmt* scope = without_grad(source, statement)) {
    const auto& [managers, body] = *as<ast::With>(scope);
    if (managers.size() > 1) return;
    Edit& edit =
        fault.offer(fmt::format("run {} with gradients", fault.quote(body.front())), "outside no_grad");
    edit.remove(*scope);
    for (const Stmt& inner : body) {
      // Lines that continue a statement or lie in its blocks may stay deeper than they need to be.
      edit.insert_after(*scope, source.text(inner));
    }
  } else if (!source.config().phases[fault.phase].grad) {
    fault.offer("take gradients in phase " + fault.symptom.phase, "outside no_grad")
        .set_flag(fmt::format("/phases/{}/grad", fault.phase), true);
  }
}

void switch_gradients_on(Fault& fault, Words setters, const std::string& description) {
  const Source& source = fault.source;
  Edit& edit = fault.offer(description, "requires_grad_(True)");
  for (const Expr* flag : source.find_all([&](const Expr& part) { return source.text(part) == "False"; })) {
    const auto* assignment = as<ast::Assign>(source.statements_around(*flag).back());
    const Expr* outer = source.parent(*flag);
    const bool assigned = assignment != nullptr && outer == nullptr &&
                          is_one_of(last_name(assignment->targets[0].get()), setters);
    if (assigned || Operation(outer).is(setters)) edit.replace(*flag, "True");
  }
}

void undo_detach(Fault& fault) {
  const Expr* cut = fault.at_cause.expr;
  const Operation call(cut);
  const Expr* inner = last_name(cut) == "data" && as<ast::Attribute>(cut)
                          ? as<ast::Attribute>(cut)->object.get()
                          : call.input();
  if (inner == nullptr) return;
  Edit& edit =
      fault.offer(fmt::format("keep the graph that {} drops", fault.quote(*cut)), "from the tensor itself");
  const bool gathers = call.is({"tensor", "Tensor", "as_tensor", "FloatTensor"});
  if (gathers) {
    const Expr* value = fault.source.origin(inner);
    for (const Expr* item :
         find_all(*value, [](const Expr& part) { return Operation(&part).is({"item"}); })) {
      edit.replace({Span(*item).snippet, fault.source.grouped(*Operation(item).input()).end, Span(*item).end},
                   "");
    }
    const Span whole(*cut), kept(*inner);
    const bool is_list = as<ast::List>(value) != nullptr || as<ast::Comprehension>(value) != nullptr;
    edit.replace({whole.snippet, whole.begin, kept.begin}, is_list              ? "torch.stack("
                                                           : is_primary(*inner) ? ""
                                                                                : "(")
        .replace({whole.snippet, kept.end, whole.end}, is_list || !is_primary(*inner) ? ")" : "");
  } else if (call.call == nullptr || call.is({"detach", "detach_", "item", "float"})) {
    edit.unwrap(*cut, *inner);
  }
}

}  // namespace

void cut_carried_graphs(Fault& fault) {
  const Snippet& step = fault.block("step");
  const Names assigned = assigned_in(step.block);
  Names stale;
  std::vector<std::pair<std::string, Value>> carried;
  for (const std::string& name : read_first(step.block)) {
    const Value* value = fault.variable(name);
    if (!holds_graph(value)) continue;
    carried.emplace_back(name, *value);
    if (!assigned.contains(name) && value->is_tensor()) stale.insert(name);
  }
  for (const auto& module : fault.run.inventory().modules()) {
    for (const engine::Module::Member& member : module->members()) {
      if (!holds_graph(&member.value)) continue;
      carried.emplace_back(code_for(module->path.text() + "." + member.name.text()), member.value);
    }
  }
  compute_in_each_step(fault, stale);
  if (carried.empty()) return;

  std::string names;
  for (const auto& entry : carried) names += (names.empty() ? "`" : ", `") + entry.first + "`";
  Edit& edit = fault.offer(
      fmt::format("detach {} between steps; gradients then stop at the start of each step", names),
      "detach what is carried");
  for (const auto& [name, value] : carried) {
    const std::string code = name + " = " + detached(name, value);
    // What is made before the loop is freed by the first backward, so it must be cut before that.
    stale.contains(name) ? edit.insert_before(step.block.front(), code) : edit.add_line(step, code);
  }
  free_the_graph(fault, edit);
}

void cut_graphs_in_loop(Fault& fault, const Stmt* statement) {
  if (statement == nullptr) return;
  auto loops = fault.source.statements_around(*statement);
  std::erase_if(loops, [](const Stmt* outer) {
    return !as<ast::For>(outer) || calls_of(*outer, {"backward"}).empty();
  });
  if (loops.empty()) return;
  const ast::Block& body = as<ast::For>(loops.back())->body;
  Edit& edit = fault.offer(
      "detach what one round of the loop hands to the next; gradients then stop at the start of each round");
  for (const std::string& name : read_first(body)) {
    if (!assigned_in(body).contains(name) || !holds_graph(fault.variable(name))) continue;
    edit.insert_after(body.back(), name + " = " + detached(name, *fault.variable(name)));
  }
}

void fix_graph_reuse(Fault& fault) {
  if (fault.evidence["carried"].is_true()) return cut_carried_graphs(fault);
  cut_graphs_in_loop(fault, fault.at_symptom.statement);
  Exprs earlier;
  for (const Site& site : fault.chain) {
    const Operation call = fault.operation_at(site);
    if (call.is({"backward", "grad"})) earlier.push_back(call.expr);
  }
  if (earlier.empty()) return;
  const Expr& first = *earlier.front();
  const bool in_step = Span(first).snippet == fault.block("step").index;
  const bool rivals = fault.run.inventory().optimizers().size() > 1;
  if (in_step && rivals) detach_for_first_loss(fault, first);
  fault
      .offer(fmt::format("keep the graph for the second pass: give {} retain_graph=True", fault.quote(first)))
      .set_argument(Operation(&first), "retain_graph", "True");
}

void fix_no_grad_path(Fault& fault) {
  const Fact cut = fault.evidence["cut"];
  if (cut.is("detach") || cut.is("op")) undo_detach(fault);
  if (cut.is("no-grad")) {
    for (const Stmt* statement : {fault.at_cause.statement, fault.at_symptom.statement}) {
      if (statement != nullptr) keep_graph_in_place(fault, *statement);
    }
    switch_gradients_on(fault, {"set_grad_enabled"}, "leave gradients turned on");
  }
  if (cut.is("frozen")) {
    switch_gradients_on(fault, {"requires_grad", "requires_grad_"},
                        "if they should learn, unfreeze the parameters");
  }
}

}  // namespace culprit::probes::fixes
