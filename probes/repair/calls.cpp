// The changes that any rule can ask for: to one call, its arguments or its operands.
#include <algorithm>

#include "probes/repair/editor.h"

namespace culprit::probes::repair {
namespace {

const Expr* operand_of(const Operation& call, std::size_t place) {
  const Expr* other = place == 1 ? call.argument("other") : nullptr;
  return other != nullptr ? other : call.argument(place == 0 ? "input" : "target", place);
}

/// The call, and those written like it in other phases.
std::vector<Operation> with_twins(const Editor& editor, const Operation& call) {
  std::vector<Operation> calls{call};
  for (const Expr* twin : call.expr != nullptr ? editor.source.twins_of(*call.expr) : Exprs()) {
    if (twin != call.expr) calls.emplace_back(twin);
  }
  return calls;
}

/// The constructor of the layer that a call runs. One that is made where it is used, as in
/// `BCELoss()(scores, y)`, has no path.
Operation layer_behind(const Editor& editor, const Operation& call, const Site& site) {
  const Operation callee(call.call != nullptr ? call.call->callee.get() : nullptr);
  return callee.call != nullptr ? callee : editor.constructor(site.module).call;
}

}  // namespace

void apply(Editor& editor, const change::SetArgument& change) {
  const Site& site = editor.site(change.at);
  const Operation call = editor.operation_at(site);
  if (!editor.is_written_out(call, site)) {
    const Constructor layer = editor.constructor(site.module);
    if (!layer || !layer.place_of(change.name) || (change.only_if_given && !layer.argument(change.name)))
      return;
    layer.set(editor.offer(change.summary, site.module), change.name, change.value);
  } else if (call.call != nullptr && (!change.only_if_given || call.argument(change.name))) {
    editor.offer(change.summary, "`" + call.name + "`")
        .set_argument(call, change.name, change.value, change.place);
  }
}

void apply(Editor& editor, const change::SetArgumentOfAll& change) {
  Edit& edit = editor.offer(change.summary);
  const auto is_callee = [&](const Expr& expr) {
    return std::ranges::count(change.callees, Operation(&expr).name) > 0;
  };
  for (const Expr* expr : editor.source.find_all(is_callee)) {
    const Operation call(expr);
    const auto given =
        std::ranges::find_if(change.names, [&](const std::string& name) { return call.argument(name); });
    edit.set_argument(call, given != change.names.end() ? *given : change.names.front(), change.value);
  }
}

void apply(Editor& editor, const change::WrapOperand& change) {
  const Site& site = editor.site(change.at);
  const Operation call = editor.operation_at(site);
  const Expr* operand = operand_of(call, change.operand);
  // A loss is the one kind of layer whose operands are its op's.
  const bool is_its_operand =
      change.outside_layer || op_at(site).has(kLoss) || editor.is_written_out(call, site);
  if (operand == nullptr || as<ast::Literal>(operand) != nullptr || !is_its_operand) return;

  Edit& edit = editor.offer(change.summary, editor.quote(*operand));
  for (const Operation& each : with_twins(editor, call)) {
    const Expr& wrapped = *operand_of(each, change.operand);
    if (change.pattern.starts_with("{}.")) {
      edit.append(wrapped, std::string_view(change.pattern).substr(2));
    } else {
      edit.replace(editor.source.grouped(wrapped),
                   fmt::format(fmt::runtime(change.pattern), editor.source.operand(wrapped)));
    }
  }
}

void apply(Editor& editor, const change::Rewrite& change) {
  const Operation call = editor.operation_at(editor.site(change.at));
  if (call.call == nullptr || call.operands.size() != 1 || !call.call->keywords.empty() ||
      !editor.is_written_out(call, editor.site(change.at))) {
    return;
  }
  editor.offer(change.summary, editor.quote(*call.expr))
      .replace(*call.expr, fmt::format(fmt::runtime(change.pattern), editor.source.operand(*call.input())));
}

void apply(Editor& editor, const change::ReplaceOp& change) {
  const Site& site = editor.site(change.at);
  const Operation call = editor.operation_at(site);
  if (call.call == nullptr) return;
  if (editor.is_written_out(call, site)) {
    Edit& edit = editor.offer(change.summary, editor.quote(*call.expr));
    for (const Operation& each : with_twins(editor, call)) {
      edit.rename(each, change.function);
      if (!change.then.empty()) edit.append(*each.expr, change.then);
    }
  } else if (const Operation layer = layer_behind(editor, call, site);
             layer.call != nullptr && !change.layer.empty()) {
    editor.offer(change.summary, editor.quote(*layer.expr)).rename(layer, change.layer);
  }
}

void apply(Editor& editor, const change::RemoveOp& change) {
  const Site& site = editor.site(change.at);
  const Operation call = editor.operation_at(site);
  const Stmt* statement = editor.source.find(site).statement;
  if (!editor.is_written_out(call, site)) {
    const Operation layer = layer_behind(editor, call, site);
    if (layer.call == nullptr) return;
    Edit& edit = editor.offer(change.summary, editor.quote(*layer.expr));
    // The layers after it keep their numbers, which are the keys of their weights.
    const Operation container(editor.source.parent(*layer.expr));
    if (container.is({"Sequential"}) && container.operands.size() > 1 &&
        container.operands.back() == layer.expr) {
      edit.remove_argument(*layer.expr);
    } else {
      edit.replace(*layer.expr, "Identity()");
    }
    return;
  }
  // What is dropped with the op must be no more than a number.
  if (call.input() == nullptr || (call.operands.size() > 1 && !editor.source.value_of(call.operands[1])))
    return;
  Edit& edit =
      editor.offer(change.summary, editor.quote(call.expr != nullptr ? Span(*call.expr) : Span(*statement)));
  if (call.expr == nullptr ||
      (as<ast::Evaluate>(statement) != nullptr && editor.source.parent(*call.expr) == nullptr)) {
    edit.remove(*statement);
    return;
  }
  for (const Operation& each : with_twins(editor, call)) edit.unwrap(*each.expr, *each.input());
}

void apply(Editor& editor, const change::InsertBeforeLoop& change) {
  editor.offer(change.summary).add_line(editor.block("before"), change.code);
}

void apply(Editor& editor, const change::ConvertColumn& change) {
  const engine::Config& config = editor.source.config();
  Edit& edit = editor.offer(change.summary, "`" + change.column + "`");
  for (std::size_t phase = 0; phase < config.phases.size(); ++phase) {
    const auto& columns = config.data[config.phases[phase].split].columns;
    const ast::Block& step = editor.source.phase_block(phase, "step").block;
    if (step.empty() ||
        std::ranges::count(columns, engine::Symbol(change.column), &engine::ColumnConfig::name) == 0)
      continue;
    edit.insert_before(step.front(), fmt::format("{0} = {0} {1}", change.column, change.operation));
  }
}

}  // namespace culprit::probes::repair
