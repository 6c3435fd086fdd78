// Formulas that overflow as written, and the functions that compute the same without doing so.
#include "probes/repair/editor.h"

namespace culprit::probes::repair {
namespace {

/// An op of a formula, which may be spread over several lines.
class Term : public Operation {
 public:
  Term(const Source& source, const Expr* expr) : Operation(source.origin(expr)), source_(&source) {}

  Term operator[](std::size_t place) const { return {*source_, argument({}, place)}; }
  /// For `1 + x` or `x + 1`, that `x`.
  Term besides_one() const {
    if (!is({"add"}) || operands.size() != 2) return {*source_, nullptr};
    if (number_in(operands[0]) == 1.0) return (*this)[1];
    return number_in(operands[1]) == 1.0 ? (*this)[0] : Term(*source_, nullptr);
  }
  std::string dim() const {
    const Expr* given = argument("dim", 1);
    return given != nullptr ? source_->text(*given) : "";
  }

 private:
  const Source* source_;
};

class Rewriter {
 public:
  explicit Rewriter(Editor& editor) : editor_(editor), source_(editor.source) {}

  void rewrite(const Expr& expr) {
    const Term outer(source_, &expr);
    if (outer.is({"log"})) rewrite_log(expr, outer[0]);
    if (outer.is({"log1p"}) && outer[0].is({"exp"})) offer(expr, outer[0], "F.softplus({})");
    if (outer.is({"div"})) rewrite_quotient(expr, outer);
  }

 private:
  void rewrite_log(const Expr& log, const Term& input) {
    if (input.is({"softmax"}))
      offer(log, input, "F.log_softmax({}, dim=" + (input.dim().empty() ? "-1" : input.dim()) + ")");
    if (input.is({"sigmoid"})) offer(log, input, "F.logsigmoid({})");
    if (input.is({"sub"}) && number_in(input.input()) == 1.0 && input[1].is({"sigmoid"}))
      offer(log, input[1], "F.logsigmoid(-{})");
    if (input.besides_one().is({"exp"})) offer(log, input.besides_one(), "F.softplus({})");
    if (input.is({"sum"}) && input[0].is({"exp"}) && !input.dim().empty()) {
      const Expr* keep = input.argument("keepdim", 2);
      offer(
          log, input[0],
          "torch.logsumexp({}, dim=" + input.dim() + (keep ? ", keepdim=" + source_.text(*keep) : "") + ")");
    }
  }

  void rewrite_quotient(const Expr& quotient, const Term& term) {
    const Term top = term[0], bottom = term[1];
    const auto same_power = [&](const Term& other) {
      return top.is({"exp"}) && other.is({"exp"}) && source_.text(*top.expr) == source_.text(*other.expr);
    };
    if (bottom.is({"sum"}) && !bottom.dim().empty() && same_power(bottom[0]))
      offer(quotient, top, "F.softmax({}, dim=" + bottom.dim() + ")");
    if (same_power(bottom.besides_one())) offer(quotient, top, "torch.sigmoid({})");
    if (number_in(top.expr) == 1.0 && bottom.besides_one().is({"exp"}))
      offer(quotient, bottom.besides_one(), "torch.sigmoid(-{})");
  }

  /// Puts `form`, applied to the input of `inner`, in the place of a formula that the cause is part of.
  void offer(const Expr& formula, const Term& inner, std::string form) {
    const Expr* cause = editor_.at_cause.expr;
    const Expr* input = inner.input();
    if (input == nullptr || (!Span(formula).contains(*cause) && inner.expr != cause)) return;
    // The input must still have the value that it had where `inner` ran.
    const Names read = read_first(Stmt{{}, ast::Evaluate{ast::ExprPtr(ast::ExprPtr(), input)}});
    for (const Stmt& line : source_.snippet_of(formula).block) {
      const bool between = Span(line).end >= Span(*input).end && Span(line).end < Span(formula).begin;
      if (between && overlap(assigned_by(line), read)) return;
    }
    const std::string name = form.substr(0, form.find('('));
    const std::size_t gap = form.find("{}");
    const auto* sign = as<ast::Unary>(input);
    if (form[gap - 1] == '-' && sign != nullptr && sign->op == ast::UnaryOp::Negate) {
      form.replace(gap - 1, 3, source_.text(*sign->operand));
    } else {
      form.replace(gap, 2, form[gap - 1] == '-' ? source_.operand(*input) : source_.text(*input));
    }
    editor_
        .offer(fmt::format("use {}, which computes {} without leaving the range of floats", name,
                           editor_.quote(formula)))
        .replace(formula, form);
  }

  Editor& editor_;
  const Source& source_;
};

}  // namespace

void apply(Editor& editor, const change::UseStableForm& /*change*/) {
  if (editor.at_cause.expr == nullptr) return;
  Rewriter rewriter(editor);
  for (const Stmt& line : editor.source.snippet_of(*editor.at_cause.expr).block) {
    for (const Expr* formula : calls_of(line, {"log", "log1p", "div"})) rewriter.rewrite(*formula);
  }
}

}  // namespace culprit::probes::repair
