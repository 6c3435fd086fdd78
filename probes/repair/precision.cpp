// Masks, means and types that leave the range of floats.
#include <algorithm>

#include "probes/repair/editor.h"

namespace culprit::probes::repair {

void apply(Editor& editor, const change::UseFiniteMask& change) {
  const Source& source = editor.source;
  const auto is_mask = [&](const Expr* expr) { return source.value_of(expr).value_or(0) < change.lowest; };
  Exprs masks =
      source.find_all([&](const Expr& expr) { return is_mask(&expr) && !is_mask(source.parent(expr)); });
  const auto is_elsewhere = [&](const Expr* mask) {
    return editor.at_cause.statement == nullptr ||
           Span(*mask).snippet != Span(*editor.at_cause.statement).snippet;
  };
  if (!std::ranges::all_of(masks, is_elsewhere)) std::erase_if(masks, is_elsewhere);
  Edit& edit =
      editor.offer("mask with -1e4 in place of -Inf; a row that is all masked then weighs every position");
  for (const Expr* mask : masks) edit.replace(*mask, "-1e4");
}

void apply(Editor& editor, const change::ZeroLossWithoutTargets& /*change*/) {
  const Operation loss = editor.operation_at(editor.cause);
  const Expr* target = loss.argument("target", 1);
  if (target == nullptr || loss.input() == nullptr) return;
  const Constructor criterion = editor.constructor(editor.cause.module);
  const Expr* ignored = criterion ? criterion.argument("ignore_index") : loss.argument("ignore_index");
  const Source& source = editor.source;
  const std::string targets = source.operand(*target),
                    value = ignored != nullptr ? source.operand(*ignored) : "-100";
  editor.offer("take {} as 0 where all targets are ignored", editor.quote(*loss.expr))
      .replace(*loss.expr, fmt::format("({} if ({} != {}).any() else {}[:0].sum())", source.text(*loss.expr),
                                       targets, value, source.operand(*loss.input())));
}

void apply(Editor& editor, const change::ComputeInFloat32& change) {
  const Operation call = editor.operation_at(editor.cause);
  const bool has_own_operands = editor.is_written_out(call, editor.cause) || op_at(editor.cause).has(kLoss);
  if (!has_own_operands || call.expr == nullptr || editor.cause.pass != "forward" ||
      !editor.source.calls_of({"autocast"}).empty()) {
    return;
  }
  Edit& edit = editor.offer("compute {} in float32", editor.quote(*call.expr));
  std::size_t cast = 0;
  for (const Expr* operand : call.operands) {
    if (as<ast::Literal>(operand) == nullptr && !editor.source.value_of(operand) &&
        cast++ < change.operands) {
      edit.append(*operand, ".float()");
    }
  }
}

/// Rewrites every spelling of float16 in the config.
void apply(Editor& editor, const change::ReplaceFloat16& change) {
  const auto& [dtype, method, effect] = change;
  const Source& source = editor.source;
  Edit& edit = editor.offer(fmt::format("use {} in place of float16, {}", dtype, effect));
  for (const Expr* expr : source.find_all([](const Expr& /*any*/) { return true; })) {
    const Operation call(expr);
    if (call.is({"half"})) edit.rename(call, method);
    if (call.is({"autocast"})) {
      const Expr* given =
          call.argument("dtype", source.text(*expr).find("cuda.amp") == std::string::npos ? 1 : 2);
      if (dtype == "float32") edit.set_argument(call, "enabled", "False");
      if (dtype != "float32" && given == nullptr) edit.set_argument(call, "dtype", "torch." + dtype);
    }
    if (!is_one_of(source.text(*expr), {"torch.float16", "torch.half"})) continue;
    if (dtype != "float32" || !Operation(source.parent(*expr)).is({"autocast"}))
      edit.replace(*expr, "torch." + dtype);
  }
}

}  // namespace culprit::probes::repair
