// Graphs that are used twice, carried from step to step, or cut.
#include <algorithm>

#include "engine/run/run.h"
#include "engine/values/containers.h"
#include "probes/repair/editor.h"

namespace culprit::probes::repair {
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
void free_the_graph(const Editor& editor, Edit& edit) {
  const Exprs calls = backward_calls(editor.block("step"));
  if (calls.empty() || editor.source.statements_around(*calls.back()).size() > 1) return;
  if (const Expr* flag = Operation(calls.back()).argument("retain_graph")) edit.remove_argument(*flag);
}

/// Has each step compute what was computed once, before the loop, from weights that change.
void compute_in_each_step(Editor& editor, const Names& stale) {
  const Snippet& step = editor.block("step");
  if (stale.empty() || step.block.empty()) return;
  Edit& edit = editor.offer(
      fmt::format("compute `{}` anew in each step, from the weights as they are then", *stale.begin()));
  for (const Snippet& snippet : editor.source.snippets()) {
    if (snippet.pointer == "/objects/" + snippet.owner && holds_graph(editor.variable(snippet.owner))) {
      edit.insert_before(step.block.front(), snippet.owner + " = " + snippet.text);
    }
  }
  for (const Stmt& line : editor.block("before").block) {
    if (std::ranges::any_of(assigned_by(line),
                            [&](const auto& name) { return holds_graph(editor.variable(name)); })) {
      edit.remove(line).insert_before(step.block.front(), editor.source.text(line));
    }
  }
  free_the_graph(editor, edit);
}

/// In a GAN, the first loss should not reach the network that made its input.
void detach_for_first_loss(Editor& editor, const Expr& first_backward) {
  const Stmt* line = editor.source.statements_around(first_backward).front();
  const ast::Block& block = editor.block("step").block;
  const Names shared = read_first({line + 1, block.data() + block.size()});
  Names needed = read_first(*line);
  Exprs uses;
  while (line-- != block.data()) {
    const Names assigned = assigned_by(*line);
    if (!overlap(assigned, needed) || overlap(assigned, shared)) continue;
    needed.merge(read_first(*line));
    for (const Expr* use : find_all(*line, [](const Expr& part) { return as<ast::Name>(&part); })) {
      const Value* value = editor.variable(last_name(use));
      if (!shared.contains(last_name(use)) || !holds_graph(value) || !value->is_tensor()) continue;
      uses.push_back(use);
    }
  }
  if (uses.empty()) return;
  Edit& edit = editor.offer(fmt::format(
      "detach {} for the first loss, which then no longer trains what made it", editor.quote(*uses.front())));
  for (const Expr* use : uses) edit.append(*use, ".detach()");
}

/// The call of backward() that freed the graph, or null.
const Expr* earlier_backward(const Editor& editor) {
  for (const Site& site : editor.chain) {
    if (const Operation call = editor.operation_at(site); call.is({"backward", "grad"})) return call.expr;
  }
  return nullptr;
}

void keep_graph_in_place(Editor& editor, const Stmt& statement) {
  const Source& source = editor.source;
  if (const Stmt* scope = without_grad(source, statement)) {
    const auto& [managers, body] = *as<ast::With>(scope);
    if (managers.size() > 1) return;
    Edit& edit = editor.offer(fmt::format("run {} with gradients", editor.quote(body.front())));
    edit.remove(*scope);
    for (const Stmt& inner : body) {
      // Lines that continue a statement or lie in its blocks may stay deeper than they need to be.
      edit.insert_after(*scope, source.text(inner));
    }
  } else if (!source.config().phases[editor.phase].grad) {
    editor.offer("take gradients in phase " + editor.symptom.phase)
        .set_flag(fmt::format("/phases/{}/grad", editor.phase), true);
  }
}

void switch_gradients_on(Editor& editor, Words setters, const std::string& description) {
  const Source& source = editor.source;
  Edit& edit = editor.offer(description);
  for (const Expr* flag : source.find_all([&](const Expr& part) { return source.text(part) == "False"; })) {
    const auto* assignment = as<ast::Assign>(source.statements_around(*flag).back());
    const Expr* outer = source.parent(*flag);
    const bool assigned = assignment != nullptr && outer == nullptr &&
                          is_one_of(last_name(assignment->targets[0].get()), setters);
    if (assigned || Operation(outer).is(setters)) edit.replace(*flag, "True");
  }
}

}  // namespace

void apply(Editor& editor, const change::DetachCarriedState& change) {
  const Snippet& step = editor.block("step");
  const Names assigned = assigned_in(step.block);
  Names stale;
  std::vector<std::pair<std::string, Value>> carried;
  for (const std::string& name : read_first(step.block)) {
    const Value* value = editor.variable(name);
    if (!holds_graph(value)) continue;
    carried.emplace_back(name, *value);
    if (!assigned.contains(name) && value->is_tensor()) stale.insert(name);
  }
  for (const auto& module : editor.run.inventory().modules()) {
    for (const engine::Module::Member& member : module->members()) {
      if (!holds_graph(&member.value)) continue;
      carried.emplace_back(code_for(module->path.text() + "." + member.name.text()), member.value);
    }
  }
  compute_in_each_step(editor, stale);
  if (carried.empty() || !change.may_detach) return;

  std::string names;
  for (const auto& entry : carried) names += (names.empty() ? "`" : ", `") + entry.first + "`";
  Edit& edit = editor.offer(
      fmt::format("detach {} between steps; gradients then stop at the start of each step", names));
  for (const auto& [name, value] : carried) {
    const std::string code = name + " = " + detached(name, value);
    // What is made before the loop is freed by the first backward, so it must be cut before that.
    if (stale.contains(name)) {
      edit.add_first_line(step, code);
    } else {
      edit.add_line(step, code);
    }
  }
  free_the_graph(editor, edit);
}

void apply(Editor& editor, const change::DetachBetweenRounds& change) {
  const Stmt* statement = editor.source.find(editor.site(change.at)).statement;
  if (statement == nullptr) return;
  auto loops = editor.source.statements_around(*statement);
  std::erase_if(loops, [](const Stmt* outer) {
    return !as<ast::For>(outer) || calls_of(*outer, {"backward"}).empty();
  });
  if (loops.empty()) return;
  const ast::Block& body = as<ast::For>(loops.back())->body;
  Edit& edit = editor.offer(
      "detach what one round of the loop hands to the next; gradients then stop at the start of each round");
  for (const std::string& name : read_first(body)) {
    if (!assigned_in(body).contains(name) || !holds_graph(editor.variable(name))) continue;
    edit.insert_after(body.back(), name + " = " + detached(name, *editor.variable(name)));
  }
}

void apply(Editor& editor, const change::DetachForFirstLoss& /*change*/) {
  const Expr* first = earlier_backward(editor);
  const bool has_rivals = editor.run.inventory().optimizers().size() > 1;
  if (first != nullptr && has_rivals && Span(*first).snippet == editor.block("step").index) {
    detach_for_first_loss(editor, *first);
  }
}

void apply(Editor& editor, const change::RetainGraph& /*change*/) {
  const Expr* first = earlier_backward(editor);
  if (first == nullptr) return;
  editor.offer("keep the graph for the second pass: give {} retain_graph=True", editor.quote(*first))
      .set_argument(Operation(first), "retain_graph", "True");
}

void apply(Editor& editor, const change::KeepGraph& /*change*/) {
  const Expr* cut = editor.at_cause.expr;
  const Operation call(cut);
  const Expr* inner = last_name(cut) == "data" && as<ast::Attribute>(cut)
                          ? as<ast::Attribute>(cut)->object.get()
                          : call.input();
  if (inner == nullptr) return;
  Edit& edit = editor.offer(fmt::format("keep the graph that {} drops", editor.quote(*cut)));
  const bool gathers = call.is({"tensor", "Tensor", "as_tensor", "FloatTensor"});
  if (gathers) {
    const Expr* value = editor.source.origin(inner);
    for (const Expr* item :
         find_all(*value, [](const Expr& part) { return Operation(&part).is({"item"}); })) {
      edit.replace_method(Operation(item), "");
    }
    const Span whole(*cut), kept(*inner);
    const bool is_list = as<ast::List>(value) != nullptr || as<ast::Comprehension>(value) != nullptr;
    const std::string opening = is_list ? "torch.stack(" : is_primary(*inner) ? "" : "(";
    edit.replace({whole.snippet, whole.begin, kept.begin}, opening)
        .replace({whole.snippet, kept.end, whole.end}, opening.empty() ? "" : ")");
  } else if (call.call == nullptr || call.is({"detach", "detach_", "item", "float"})) {
    edit.unwrap(*cut, *inner);
  }
}

void apply(Editor& editor, const change::EnableGradients& /*change*/) {
  for (const Stmt* statement : {editor.at_cause.statement, editor.at_symptom.statement}) {
    if (statement != nullptr) keep_graph_in_place(editor, *statement);
  }
  switch_gradients_on(editor, {"set_grad_enabled"}, "leave gradients turned on");
}

void apply(Editor& editor, const change::Unfreeze& /*change*/) {
  switch_gradients_on(editor, {"requires_grad", "requires_grad_"},
                      "if they should learn, unfreeze the parameters");
}

}  // namespace culprit::probes::repair
