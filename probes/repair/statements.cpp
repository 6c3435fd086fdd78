// Statements that are in the wrong place, or keep or load the wrong thing.
#include <fmt/ranges.h>

#include "probes/repair/editor.h"

namespace culprit::probes::repair {

void apply(Editor& editor, const change::MoveBeforeSymptom& change) {
  const Stmt *moved = editor.at_cause.statement, *next = editor.at_symptom.statement;
  if (moved == nullptr || next == nullptr || moved == next || Span(*moved).snippet != Span(*next).snippet)
    return;
  // Gradients that a GradScaler has yet to unscale are not ready for it.
  const std::string unscaling = unscaling_for(editor.source, Operation(editor.at_symptom.expr));
  Edit& edit = editor.offer(change.summary).remove(*moved);
  if (!unscaling.empty() && editor.source.calls_of({"unscale_"}).empty())
    edit.insert_before(*next, unscaling);
  edit.insert_before(*next, editor.source.text(*moved));
}

void apply(Editor& editor, const change::RemoveSeeding& /*change*/) {
  if (const Stmt* statement = editor.at_cause.statement)
    editor.offer("do not set the seed again with {}", editor.quote(*statement)).remove(*statement);
}

void apply(Editor& editor, const change::PermuteInstead& change) {
  const Operation call(editor.at_cause.expr);
  if (!call.is({"view", "reshape"}) || call.input() == nullptr) return;
  const std::string permute = fmt::format(".permute({})", fmt::join(change.order, ", "));
  editor.offer(fmt::format("use `{}` in place of {}", permute.substr(1), editor.quote(*call.expr)))
      .replace(*call.expr, editor.source.operand(*call.input()) + permute);
}

void apply(Editor& editor, const change::RemoveCast& /*change*/) {
  const Operation cast(editor.at_cause.expr);
  if (!cast.is_method || !cast.is({"bfloat16", "half", "to"})) return;
  editor.offer("keep {} in float32", editor.quote(*cast.input())).unwrap(*cast.expr, *cast.input());
}

void apply(Editor& editor, const change::DetachKept& /*change*/) {
  const Stmt* statement = editor.at_cause.statement;
  const Expr* kept = nullptr;
  if (const auto* update = as<ast::AugmentedAssign>(statement)) kept = update->value.get();
  if (const auto* assignment = as<ast::Assign>(statement)) kept = assignment->value.get();
  if (const auto* line = as<ast::Evaluate>(statement)) {
    const Operation call(line->value.get());
    if (call.is({"append"}) && call.operands.size() == 2) kept = call.operands[1];
  }
  if (kept == nullptr || as<ast::List>(kept) != nullptr || as<ast::Tuple>(kept) != nullptr) return;
  editor.offer("keep {} without its graph", editor.quote(*kept)).append(*kept, ".detach()");
}

void apply(Editor& editor, const change::RegisterLayers& /*change*/) {
  const Expr* layer = editor.at_cause.expr;
  const Expr* list = layer != nullptr ? editor.source.parent(*layer) : nullptr;
  const auto* comprehension = as<ast::Comprehension>(list);
  if (as<ast::List>(list) == nullptr && as<ast::Dict>(list) == nullptr && comprehension == nullptr) return;
  const bool has_keys = as<ast::Dict>(list) != nullptr || (comprehension != nullptr && comprehension->key);
  const std::string type = fmt::format("nn.{}{}", Operation(layer).is({"Parameter"}) ? "Parameter" : "Module",
                                       has_keys ? "Dict" : "List");
  editor.offer("keep them in an {}", type)
      .replace(*list, fmt::format("{}({})", type, editor.source.text(*list)));
}

void apply(Editor& editor, const change::RenameKeys& change) {
  const Operation call(editor.at_cause.expr);
  const Expr* state = call.is({"load_state_dict"}) ? call.argument("state_dict", 1) : nullptr;
  if (state == nullptr) return;
  const std::string key = change.strip.empty() ? "key" : fmt::format("key[{}:]", change.strip.size());
  editor.offer("rename the keys of {}", editor.quote(*state))
      .replace(*state, fmt::format("{{{}{}: value for key, value in {}.items()}}",
                                   phrase("'{}' + ", change.add), key, editor.source.operand(*state)));
}

}  // namespace culprit::probes::repair
