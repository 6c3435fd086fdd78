// Writes in place: to a tensor that backward still needs, and to a leaf.
#include <algorithm>

#include "engine/run/run.h"
#include "probes/repair/editor.h"

namespace culprit::probes::repair {
namespace {

bool is_in_place(const Operation& call) { return call.call != nullptr && call.name.ends_with('_'); }

/// What the statement at the cause writes to, or null if that is inside a layer.
const Expr* written(const Editor& editor) {
  if (editor.at_cause.expr != nullptr) {
    const Operation call = editor.operation_at(editor.cause);
    return is_in_place(call) || call.argument("inplace") != nullptr ? call.input() : nullptr;
  }
  if (const auto* update = as<ast::AugmentedAssign>(editor.at_cause.statement)) return update->target.get();
  const auto* assignment = as<ast::Assign>(editor.at_cause.statement);
  if (assignment == nullptr) return nullptr;
  const Exprs subscripts =
      find_all(*assignment->targets[0], [](const Expr& part) { return as<ast::Subscript>(&part); });
  return subscripts.empty() ? nullptr : subscripts.front();
}

/// Whether the variable is only a way to write to another, as `row` is in `row = x[0]; row *= 2`.
bool is_only_a_view(const Source& source, const Expr& variable) {
  const Expr* viewed = base_of(source.origin(&variable));
  if (as<ast::Name>(viewed) == nullptr || last_name(viewed) == last_name(&variable)) return false;
  const Stmt* write = source.statements_around(variable).back();
  if (const auto* assignment = as<ast::Assign>(write);
      assignment && Span(*assignment->value).contains(variable))
    return false;
  const auto is_later_use = [&](const Expr& expr) {
    return Span(expr).snippet == Span(*write).snippet && Span(expr).begin >= Span(*write).end &&
           last_name(&expr) == last_name(&variable);
  };
  return as<ast::Return>(write) == nullptr && source.find_all(is_later_use).empty();
}

/// Whether a new tensor can stand in for the written one. An update of lasting state must reach that state.
bool is_temporary(const Editor& editor, const Expr* target) {
  const Expr* base = base_of(target);
  if (as<ast::Name>(base) == nullptr) return as<ast::Attribute>(base) == nullptr;
  const bool is_object = editor.source.snippet_at("/objects/" + last_name(base)) != nullptr;
  const auto around = editor.source.statements_around(*base);
  const bool is_looped_over = std::ranges::any_of(around, [&](const Stmt* outer) {
    return as<ast::For>(outer) != nullptr && mentions(*as<ast::For>(outer)->target, last_name(base));
  });
  return !is_object && !is_looped_over && !is_only_a_view(editor.source, *base);
}

void spell_out_update(Editor& editor, const ast::AugmentedAssign& update) {
  const Source& source = editor.source;
  const Span whole(*editor.at_cause.statement), target(*update.target);
  const std::string name = source.text(target), rest = source.text({whole.snippet, target.end, whole.end});
  const std::size_t sign = rest.find_first_not_of(' ');
  const std::string code = fmt::format("{0} = {0} {1} {2}", name, rest.substr(sign, rest.find('=') - sign),
                                       source.operand(*update.value));
  editor.offer(fmt::format("make a new tensor in place of {}", editor.quote(whole))).replace(whole, code);
}

/// `x.mul_(a).add_(b)` becomes `x = x.mul(a).add(b)`. Says whether the ops have such forms.
bool drop_underscores(Editor& editor, const Operation& call) {
  const Expr* last = call.expr;
  for (const Expr* next = last; next != nullptr; next = editor.source.parent(*next)) {
    if (const Operation later(next); is_in_place(later) && later.input() == last) last = next;
  }
  std::vector<Operation> links;
  for (Operation link(last); is_in_place(link); link = Operation(link.input())) links.push_back(link);
  const auto overwrites = [](const Operation& link) {
    return link.is(
        {"zero_", "fill_", "copy_", "normal_", "uniform_", "bernoulli_", "fill_diagonal_", "random_"});
  };
  const Expr* target = links.back().input();
  const auto* alone = as<ast::Evaluate>(editor.at_cause.statement);
  const bool needs_name = alone != nullptr && alone->value.get() == last;
  if (std::ranges::any_of(links, overwrites) || (needs_name && as<ast::Name>(target) == nullptr))
    return false;

  Edit& edit = editor.offer(fmt::format("make a new tensor in place of {}", editor.quote(*last)));
  if (needs_name) edit.replace(Span(*last).start(), last_name(target) + " = ");
  for (const Operation& link : links) edit.rename(link, link.name.substr(0, link.name.size() - 1));
  return true;
}

void write_to_a_copy(Editor& editor, const Expr& target) {
  if (as<ast::Name>(base_of(&target)) == nullptr) return;
  const std::string name = last_name(base_of(&target));
  editor.offer(fmt::format("write to a copy of `{}`", name))
      .insert_before(*editor.at_cause.statement, fmt::format("{0} = {0}.clone()", name));
}

void switch_off_inplace(Editor& editor) {
  const Operation call = editor.operation_at(editor.cause);
  const Expr* flag = call.argument("inplace");
  if (flag == nullptr && !call.operands.empty() && op_at(editor.cause).has(kHasInplaceFlag) &&
      editor.source.text(*call.operands.back()) == "True") {
    flag = call.operands.back();
  }
  if (flag != nullptr) {
    Edit& edit = editor.offer(fmt::format("pass inplace=False to `{}`", call.name));
    const auto* alone = as<ast::Evaluate>(editor.at_cause.statement);
    if (alone != nullptr && alone->value.get() == call.expr && call.input() != nullptr) {
      edit.replace(Span(*call.expr).start(), editor.source.text(*call.input()) + " = ");
    }
    edit.replace(*flag, "False");
  } else if (const Constructor layer = editor.constructor(editor.cause.module);
             layer && layer.argument("inplace")) {
    layer.set(editor.offer("pass inplace=False to " + editor.cause.module), "inplace", "False");
  }
}

bool calls_backward(const Stmt& statement) { return !calls_of(statement, {"backward", "grad"}).empty(); }

/// The last line of the step that runs a backward pass after `line`, or null.
const Stmt* later_backward(const Editor& editor, const Stmt* line) {
  if (line == nullptr) return nullptr;
  const Stmt* last = &editor.block("step").block.back();
  while (last > line && !calls_backward(*last)) --last;
  return last > line ? last : nullptr;
}

void write_after_backward(Editor& editor, std::string_view remark = {}) {
  const Stmt* line = editor.line_of_step(editor.at_cause.statement);
  const Stmt* backward = later_backward(editor, line);
  if (backward == nullptr) return;
  // A line that also feeds the loss cannot move behind it.
  const bool updates_only =
      without_grad(editor.source, *editor.at_cause.statement) || assigned_by(*line).empty();
  if (!updates_only) return;
  editor
      .offer(fmt::format("move {} after {}{}", editor.quote(*editor.at_cause.statement),
                         editor.quote(*backward), remark))
      .remove(*line)
      .insert_after(*backward, editor.source.text(*line));
}

/// The variables whose parameters the optimizers on this line update.
Names updated_by(const Editor& editor, const Stmt& step) {
  const auto is_updated = [&](const engine::Tensor& parameter) {
    const engine::Optimizer* optimizer = editor.run.inventory().optimizer_of(parameter);
    return optimizer != nullptr && read_first(step).contains(root_of(optimizer->name.text()));
  };
  Names names;
  for (const auto& [name, value] : editor.run.interpreter().globals()) {
    auto* module = value.object<engine::Module>();
    const bool updated = module != nullptr ? std::ranges::any_of(module->named_parameters(), is_updated,
                                                                 [](auto& named) { return named.second; })
                                           : value.is_tensor() && is_updated(value.tensor());
    if (updated) names.insert(name.text());
  }
  return names;
}

/// The lines before `step` that run the updated model and that `backward` depends on.
std::vector<const Stmt*> stale_lines(const Editor& editor, const Stmt* step, const Stmt* backward) {
  Names needed = read_first({step + 1, backward + 1});
  std::vector<const Stmt*> lines;
  for (const Stmt* line = step; line-- != editor.block("step").block.data();) {
    if (!overlap(assigned_by(*line), needed) || calls_backward(*line)) continue;
    if (blocks_of(*line).empty())
      std::erase_if(needed, [&](auto& name) { return assigned_by(*line).contains(name); });
    needed.merge(read_first(*line));
    lines.insert(lines.begin(), line);
  }
  const Names model = updated_by(editor, *step);
  const auto first =
      std::ranges::find_if(lines, [&](const Stmt* line) { return overlap(read_first(*line), model); });
  // A function can hide the model's name, and then every line is repeated.
  if (first != lines.end()) lines.erase(lines.begin(), first);
  return lines;
}

void run_forward_again(Editor& editor, const Stmt* step, const Stmt* backward) {
  const std::vector<const Stmt*> lines = stale_lines(editor, step, backward);
  if (lines.empty()) return;
  Names read_between;
  for (const Stmt* line = lines.front(); line <= step; ++line) {
    if (std::ranges::count(lines, line) == 0) read_between.merge(read_first(*line));
  }
  const bool can_move = std::ranges::none_of(
      lines, [&](const Stmt* line) { return overlap(assigned_by(*line), read_between); });
  Edit& edit =
      editor.offer(fmt::format("run {} {}after {}; the second loss then sees the updated weights",
                               editor.quote(*lines.front()), can_move ? "" : "again ", editor.quote(*step)));
  for (const Stmt* line : lines) {
    if (can_move) edit.remove(*line);
    edit.insert_after(*step, editor.source.text(*line));
  }
}

}  // namespace

void apply(Editor& editor, const change::WriteOutOfPlace& change) {
  if (editor.at_cause.statement == nullptr) return;
  switch_off_inplace(editor);
  const Expr* target = written(editor);
  if (target == nullptr || without_grad(editor.source, *editor.at_cause.statement) != nullptr) return;
  // An update of a leaf from its gradient must reach that leaf.
  const auto is_gradient = [](const Expr& part) { return last_name(&part) == "grad"; };
  if (change.of_leaf && !find_all(*editor.at_cause.statement, is_gradient).empty()) return;
  const auto* update = as<ast::AugmentedAssign>(editor.at_cause.statement);
  const Operation call(editor.at_cause.expr);
  const bool temporary = is_temporary(editor, target);
  if (update != nullptr && call.expr == nullptr && base_of(target) == target) {
    // Assigning to an attribute keeps the update, but a parameter cannot be replaced so.
    const bool is_plain_attribute = as<ast::Attribute>(target) != nullptr && !change.of_leaf;
    if (temporary || is_plain_attribute) spell_out_update(editor, *update);
  } else if (temporary && call.argument("inplace") == nullptr) {
    if (!is_in_place(call) || !drop_underscores(editor, call)) write_to_a_copy(editor, *target);
  }
}

/// Leaves the write alone, so every value stays as it was.
void apply(Editor& editor, const change::SaveCopy& change) {
  const Source& source = editor.source;
  const Operation saver = editor.operation_at(editor.symptom);
  const std::string tensor = change.tensor, op = quoted_op(editor.symptom, "the op");
  const std::string name = last_name(base_of(written(editor))), member = tensor.substr(tensor.rfind('.') + 1);

  Exprs operands = saver.operands, named;
  if (const auto* subscript = as<ast::Subscript>(saver.expr)) operands = {subscript->index.get()};
  if (saver.call != nullptr) {
    for (const auto& keyword : saver.call->keywords) operands.push_back(keyword.second.get());
  }
  std::erase_if(operands,
                [](const Expr* operand) { return as<ast::Literal>(operand) || as<ast::Tuple>(operand); });
  for (const Expr* operand : operands) {
    if ((!name.empty() && last_name(base_of(operand)) == name) || mentions(*source.origin(operand), member))
      named.push_back(operand);
  }
  const auto copy_each = [&](const Exprs& chosen) {
    if (chosen.empty()) return;
    Edit& edit = editor.offer(fmt::format("give {} a copy of {}", op, editor.quote(*chosen.front())));
    for (const Expr* operand : chosen) edit.append(*operand, ".clone()");
  };
  const bool saves_result = op_at(editor.symptom).has(kSavesResult);
  const bool reassigns =
      editor.at_symptom.statement != nullptr && assigned_by(*editor.at_symptom.statement).contains(name);
  if (!(saves_result && reassigns)) copy_each(named);
  const bool result_was_written = named.empty() ? saves_result || reassigns : saves_result && reassigns;
  if (saver.expr != nullptr && result_was_written && tensor.find('.') == std::string::npos) {
    editor.offer(fmt::format("go on with a copy of the result of {}, which backward reads", op))
        .append(*saver.expr, ".clone()");
  }
  if (!named.empty() || saves_result) return;
  for (const Expr* operand : operands) copy_each({operand});
}

void apply(Editor& editor, const change::ReorderStep& /*change*/) {
  const Stmt* step = editor.line_of_step(editor.at_cause.statement);
  const Stmt* backward = later_backward(editor, step);
  if (backward == nullptr) return;
  if (std::none_of(editor.block("step").block.data(), step, calls_backward))
    return write_after_backward(editor);
  run_forward_again(editor, step, backward);
  const Names optimizer = read_first(*step);
  const bool cleared = std::any_of(step + 1, backward, [&](const Stmt& line) {
    return !calls_of(line, {"zero_grad"}).empty() && overlap(read_first(line), optimizer);
  });
  // With a rival's optimizer about, that pass is the rival's, and its gradients are not meant for this step.
  if (!cleared && editor.run.inventory().optimizers().size() == 1)
    write_after_backward(editor, "; the update then also applies the gradients of that pass");
}

void apply(Editor& editor, const change::MoveAfterBackward& /*change*/) {
  const Expr* target = written(editor);
  if (target != nullptr && (!is_temporary(editor, target) || mentions(*target, "data")))
    write_after_backward(editor);
}

void apply(Editor& editor, const change::WriteWithoutGradients& /*change*/) {
  if (written(editor) == nullptr) return;
  const Stmt& statement = *editor.at_cause.statement;
  editor
      .offer("run {} under torch.no_grad(), as an update that is not differentiated", editor.quote(statement))
      .wrap(statement, "with torch.no_grad():");
}

}  // namespace culprit::probes::repair
