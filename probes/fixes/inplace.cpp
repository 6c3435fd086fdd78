// Writes in place: to a tensor that backward still needs, and to a leaf.
#include <algorithm>

#include "engine/run/run.h"
#include "probes/fixes/fault.h"

namespace culprit::probes::fixes {
namespace {

using rules::op_mentions;

bool is_in_place(const Operation& call) { return call.call != nullptr && call.name.ends_with('_'); }

/// What the statement at the cause writes to, or null if that is inside a layer.
const Expr* written(const Fault& fault) {
  if (fault.at_cause.expr != nullptr) {
    const Operation call = fault.operation_at(fault.cause);
    return is_in_place(call) || call.argument("inplace") != nullptr ? call.input() : nullptr;
  }
  if (const auto* update = as<ast::AugmentedAssign>(fault.at_cause.statement)) return update->target.get();
  const auto* assignment = as<ast::Assign>(fault.at_cause.statement);
  if (assignment == nullptr) return nullptr;
  const Exprs subscripts =
      find_all(*assignment->targets[0], [](const Expr& part) { return as<ast::Subscript>(&part); });
  return subscripts.empty() ? nullptr : subscripts.front();
}

/// Whether a new tensor can stand in for the written one. An update of lasting state must reach that state.
bool is_temporary(const Fault& fault, const Expr* target) {
  const Expr* base = base_of(target);
  if (as<ast::Name>(base) == nullptr) return as<ast::Attribute>(base) == nullptr;
  const bool is_object = fault.source.snippet_at("/objects/" + last_name(base)) != nullptr;
  const auto around = fault.source.statements_around(*base);
  const bool is_looped_over = std::ranges::any_of(around, [&](const Stmt* outer) {
    return as<ast::For>(outer) != nullptr && mentions(*as<ast::For>(outer)->target, last_name(base));
  });
  return !is_object && !is_looped_over;
}

void spell_out_update(Fault& fault, const ast::AugmentedAssign& update) {
  const Source& source = fault.source;
  const Span whole(*fault.at_cause.statement), target(*update.target);
  const std::string name = source.text(target), rest = source.text({whole.snippet, target.end, whole.end});
  const std::size_t sign = rest.find_first_not_of(' ');
  const std::string code = fmt::format("{0} = {0} {1} {2}", name, rest.substr(sign, rest.find('=') - sign),
                                       source.operand(*update.value));
  fault.offer(fmt::format("make a new tensor in place of {}", fault.quote(whole)), "make a new tensor")
      .replace(whole, code);
}

/// `x.mul_(a).add_(b)` becomes `x = x.mul(a).add(b)`. Says whether the ops have such forms.
bool drop_underscores(Fault& fault, const Operation& call) {
  const Expr* last = call.expr;
  for (const Expr* next = last; next != nullptr; next = fault.source.parent(*next)) {
    if (const Operation later(next); is_in_place(later) && later.input() == last) last = next;
  }
  std::vector<Operation> links;
  for (Operation link(last); is_in_place(link); link = Operation(link.input())) links.push_back(link);
  const auto overwrites = [](const Operation& link) {
    return link.is(
        {"zero_", "fill_", "copy_", "normal_", "uniform_", "bernoulli_", "fill_diagonal_", "random_"});
  };
  const Expr* target = links.back().input();
  const auto* alone = as<ast::Evaluate>(fault.at_cause.statement);
  const bool needs_name = alone != nullptr && alone->value.get() == last;
  if (std::ranges::any_of(links, overwrites) || (needs_name && as<ast::Name>(target) == nullptr))
    return false;

  Edit& edit =
      fault.offer(fmt::format("make a new tensor in place of {}", fault.quote(*last)), "make a new tensor");
  if (needs_name) edit.replace(Span(*last).start(), last_name(target) + " = ");
  for (const Operation& link : links) edit.rename(link, link.name.substr(0, link.name.size() - 1));
  return true;
}

void write_to_a_copy(Fault& fault, const Expr& target) {
  if (as<ast::Name>(base_of(&target)) == nullptr) return;
  const std::string name = last_name(base_of(&target));
  fault.offer(fmt::format("write to a copy of `{}`", name), "write to a clone")
      .insert_before(*fault.at_cause.statement, fmt::format("{0} = {0}.clone()", name));
}

void switch_off_inplace(Fault& fault) {
  const Operation call = fault.operation_at(fault.cause);
  const Expr* flag = call.argument("inplace");
  if (flag == nullptr && !call.operands.empty() &&
      op_mentions(fault.cause, {"elu", "dropout", "hard", "silu", "mish"}) &&
      fault.source.text(*call.operands.back()) == "True") {
    flag = call.operands.back();
  }
  if (flag != nullptr) {
    Edit& edit = fault.offer(fmt::format("pass inplace=False to `{}`", call.name), "inplace=False");
    const auto* alone = as<ast::Evaluate>(fault.at_cause.statement);
    if (alone != nullptr && alone->value.get() == call.expr && call.input() != nullptr) {
      edit.replace(Span(*call.expr).start(), fault.source.text(*call.input()) + " = ");
    }
    edit.replace(*flag, "False");
  } else if (const Constructor layer = fault.constructor(fault.cause.module);
             layer && layer.argument("inplace")) {
    layer.set(fault.offer("pass inplace=False to " + fault.cause.module, "inplace=False"), "inplace",
              "False");
  }
}

void avoid_the_write(Fault& fault) {
  switch_off_inplace(fault);
  const Expr* target = written(fault);
  if (target == nullptr || without_grad(fault.source, *fault.at_cause.statement) != nullptr) return;
  const auto* update = as<ast::AugmentedAssign>(fault.at_cause.statement);
  const Operation call(fault.at_cause.expr);
  const bool temporary = is_temporary(fault, target);
  if (update != nullptr && call.expr == nullptr && base_of(target) == target) {
    // Assigning to an attribute keeps the update, but a parameter cannot be replaced so.
    const bool is_plain_attribute = as<ast::Attribute>(target) != nullptr && fault.evidence["writer"].known();
    if (temporary || is_plain_attribute) spell_out_update(fault, *update);
  } else if (temporary && call.argument("inplace") == nullptr) {
    if (!is_in_place(call) || !drop_underscores(fault, call)) write_to_a_copy(fault, *target);
  }
}

/// Leaves the write alone, so every value stays as it was.
void save_a_copy(Fault& fault) {
  const Source& source = fault.source;
  const Operation saver = fault.operation_at(fault.symptom);
  const std::string tensor = fault.evidence["tensor"].text(), op = rules::op_of(fault.symptom, "the op");
  const std::string name = last_name(base_of(written(fault))), member = tensor.substr(tensor.rfind('.') + 1);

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
    Edit& edit =
        fault.offer(fmt::format("give {} a copy of {}", op, fault.quote(*chosen.front())), "a clone()");
    for (const Expr* operand : chosen) edit.append(*operand, ".clone()");
  };
  const bool saves_result =
      op_mentions(fault.symptom, {"elu", "sigmoid", "tanh", "softmax", "exp", "sqrt", "norm", "reciprocal"});
  const bool reassigns =
      fault.at_symptom.statement != nullptr && assigned_by(*fault.at_symptom.statement).contains(name);
  if (!(saves_result && reassigns)) copy_each(named);
  const bool result_was_written = named.empty() ? saves_result || reassigns : saves_result && reassigns;
  if (saver.expr != nullptr && result_was_written && tensor.find('.') == std::string::npos) {
    fault.offer(fmt::format("go on with a copy of the result of {}, which backward reads", op))
        .append(*saver.expr, ".clone()");
  }
  if (!named.empty() || saves_result) return;
  for (const Expr* operand : operands) copy_each({operand});
}

bool calls_backward(const Stmt& statement) { return !calls_of(statement, {"backward", "grad"}).empty(); }

/// The last line of the step that runs a backward pass after `line`, or null.
const Stmt* later_backward(const Fault& fault, const Stmt* line) {
  if (line == nullptr) return nullptr;
  const Stmt* last = &fault.block("step").block.back();
  while (last > line && !calls_backward(*last)) --last;
  return last > line ? last : nullptr;
}

void write_after_backward(Fault& fault, std::string_view remark = {}) {
  const Stmt* line = fault.line_of_step(fault.at_cause.statement);
  const Stmt* backward = later_backward(fault, line);
  if (backward == nullptr) return;
  // A line that also feeds the loss cannot move behind it.
  const bool updates_only =
      without_grad(fault.source, *fault.at_cause.statement) || assigned_by(*line).empty();
  if (!updates_only) return;
  fault
      .offer(fmt::format("move {} after {}{}", fault.quote(*fault.at_cause.statement), fault.quote(*backward),
                         remark),
             "after backward()")
      .remove(*line)
      .insert_after(*backward, fault.source.text(*line));
}

/// The variables whose parameters the optimizers on this line update.
Names updated_by(const Fault& fault, const Stmt& step) {
  const auto is_updated = [&](const engine::Tensor& parameter) {
    const engine::Optimizer* optimizer = fault.run.inventory().optimizer_of(parameter);
    return optimizer != nullptr && read_first(step).contains(root_of(optimizer->name.text()));
  };
  Names names;
  for (const auto& [name, value] : fault.run.interpreter().globals()) {
    auto* module = value.object<engine::Module>();
    const bool updated = module != nullptr ? std::ranges::any_of(module->named_parameters(), is_updated,
                                                                 [](auto& named) { return named.second; })
                                           : value.is_tensor() && is_updated(value.tensor());
    if (updated) names.insert(name.text());
  }
  return names;
}

/// The lines before `step` that run the updated model and that `backward` depends on.
std::vector<const Stmt*> stale_lines(const Fault& fault, const Stmt* step, const Stmt* backward) {
  Names needed = read_first({step + 1, backward + 1});
  std::vector<const Stmt*> lines;
  for (const Stmt* line = step; line-- != fault.block("step").block.data();) {
    if (!overlap(assigned_by(*line), needed) || calls_backward(*line)) continue;
    if (blocks_of(*line).empty())
      std::erase_if(needed, [&](auto& name) { return assigned_by(*line).contains(name); });
    needed.merge(read_first(*line));
    lines.insert(lines.begin(), line);
  }
  const Names model = updated_by(fault, *step);
  const auto first =
      std::ranges::find_if(lines, [&](const Stmt* line) { return overlap(read_first(*line), model); });
  // A function can hide the model's name, and then every line is repeated.
  if (first != lines.end()) lines.erase(lines.begin(), first);
  return lines;
}

void run_forward_again(Fault& fault, const Stmt* step, const Stmt* backward) {
  const std::vector<const Stmt*> lines = stale_lines(fault, step, backward);
  if (lines.empty()) return;
  Names read_between;
  for (const Stmt* line = lines.front(); line <= step; ++line) {
    if (std::ranges::count(lines, line) == 0) read_between.merge(read_first(*line));
  }
  const bool can_move = std::ranges::none_of(
      lines, [&](const Stmt* line) { return overlap(assigned_by(*line), read_between); });
  Edit& edit =
      fault.offer(fmt::format("run {} {}after {}; the second loss then sees the updated weights",
                              fault.quote(*lines.front()), can_move ? "" : "again ", fault.quote(*step)),
                  "run the forward again");
  for (const Stmt* line : lines) {
    if (can_move) edit.remove(*line);
    edit.insert_after(*step, fault.source.text(*line));
  }
}

void reorder_step(Fault& fault) {
  cut_graphs_in_loop(fault, fault.at_cause.statement);
  const Stmt* step = fault.line_of_step(fault.at_cause.statement);
  const Stmt* backward = later_backward(fault, step);
  if (backward == nullptr) return;
  if (std::none_of(fault.block("step").block.data(), step, calls_backward))
    return write_after_backward(fault);
  run_forward_again(fault, step, backward);
  const Names optimizer = read_first(*step);
  const bool cleared = std::any_of(step + 1, backward, [&](const Stmt& line) {
    return !calls_of(line, {"zero_grad"}).empty() && overlap(read_first(line), optimizer);
  });
  if (!cleared) write_after_backward(fault, "; the update then also applies the gradients of that pass");
}

void stop_broadcasting(Fault& fault) {
  Edit& edit = fault.offer("pass broadcast_buffers=False; each rank then keeps its own statistics",
                           "broadcast_buffers");
  for (const Expr* wrapper : fault.source.calls_of({"DistributedDataParallel"})) {
    const Operation call(wrapper);
    edit.set_argument(
        call, call.argument("forward_sync_buffers") ? "forward_sync_buffers" : "broadcast_buffers", "False");
  }
}

}  // namespace

void fix_inplace_conflict(Fault& fault) {
  const Fact writer = fault.evidence["writer"];
  if (fault.evidence["carried"].is_true()) return cut_carried_graphs(fault);
  if (writer.is("ddp-broadcast")) return stop_broadcasting(fault);
  if (writer.is("optimizer") || writer.is("fused-optimizer")) return reorder_step(fault);
  if (!writer.is("data")) avoid_the_write(fault);
  const Expr* target = written(fault);
  const bool updates_state = writer.is("data") || (target != nullptr && !is_temporary(fault, target));
  save_a_copy(fault);
  if (updates_state) write_after_backward(fault);
}

void fix_leaf_inplace(Fault& fault) {
  const Stmt* statement = fault.at_cause.statement;
  if (statement == nullptr) return;
  const Expr* target = written(fault);
  const bool uses_gradient =
      !find_all(*statement, [](const Expr& part) { return last_name(&part) == "grad"; }).empty();
  const bool feeds_the_loss = target == nullptr || (is_temporary(fault, target) && !uses_gradient);
  if (feeds_the_loss) avoid_the_write(fault);
  if (target == nullptr) return;
  fault
      .offer(fmt::format("run {} under torch.no_grad(), as an update that is not differentiated",
                         fault.quote(*statement)),
             "torch.no_grad()")
      .wrap(*statement, "with torch.no_grad():");
}

}  // namespace culprit::probes::fixes
