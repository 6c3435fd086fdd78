// Guards that keep an op where it is finite, and wider types.
#include <algorithm>
#include <cmath>

#include "probes/fixes/fault.h"

namespace culprit::probes::fixes {
namespace {

using rules::op_is;
using rules::op_mentions;

bool in_half(const Fault& fault) {
  return fault.evidence["dtype"].is("float16") ||
         std::ranges::any_of(fault.evidence["operands"].items(),
                             [](Fact operand) { return operand["dtype"].is("float16"); });
}

/// A small number whose reciprocal the type can still hold.
std::string epsilon(const Fault& fault) { return in_half(fault) ? "1e-4" : "1e-8"; }

void guard(Fault& fault, const Expr* operand, const std::string& suffix, std::string_view repeats) {
  if (operand == nullptr || as<ast::Literal>(operand) != nullptr) return;
  fault
      .offer(fmt::format("guard {} with `{}`; this changes the values beyond that bound",
                         fault.quote(*operand), suffix),
             repeats)
      .append(*operand, suffix);
}

void keep_positive(Fault& fault, const Expr* operand) {
  guard(fault, operand, fmt::format(".clamp_min({})", epsilon(fault)), "keep ");
}

void keep_inside_unit(Fault& fault, const Expr* operand, std::string_view low) {
  guard(fault, operand, fmt::format(".clamp({0}{1}, 1 - {1})", low, in_half(fault) ? "1e-3" : "1e-6"),
        "clamp the input");
}

void guard_divisor(Fault& fault, const Expr* divisor) {
  if (divisor == nullptr || as<ast::Literal>(divisor) != nullptr) return;
  const std::vector<Fact> operands = fault.evidence["operands"].items();
  const Fact known = operands.empty() ? Fact() : operands.back();
  if (known["dtype"].text().starts_with("int"))
    return guard(fault, divisor, ".clamp_min(1)", "keep the divisor");
  // Clamping a divisor that can be negative would turn those quotients into huge ones.
  if (known["min"].number() >= 0.0) keep_positive(fault, divisor);
  fault
      .offer(fmt::format("add {} to the divisor {}; this changes the result slightly", epsilon(fault),
                         fault.quote(*divisor)),
             "keep the divisor")
      .replace(fault.source.grouped(*divisor),
               fmt::format("({} + {})", fault.source.operand(*divisor), epsilon(fault)));
}

/// Gives each root inside a spread or a length something to stand on.
void guard_spread(Fault& fault, const Operation& call) {
  if (fault.cause.pass == "forward") {
    fault
        .offer(
            "divide by n and not by n - 1, so that one element has a spread of 0; this lowers every result a "
            "little")
        .set_argument(call, call.argument("unbiased") ? "unbiased" : "correction",
                      call.argument("unbiased") ? "False" : "0");
  } else if (call.is({"std"})) {
    fault
        .offer(fmt::format("take the root of the variance plus {}; this changes the result slightly",
                           epsilon(fault)),
               "a root has")
        .rename(call, "var")
        .append(*call.expr, fmt::format(".add({}).sqrt()", epsilon(fault)));
  }
}

void shift_input(Fault& fault, const Expr* input) {
  if (input == nullptr) return;
  fault
      .offer(
          fmt::format("add {} to {}; this changes the result slightly", epsilon(fault), fault.quote(*input)),
          "a root has")
      .append(*input, fmt::format(".add({})", epsilon(fault)));
}

void use_finite_mask(Fault& fault) {
  const Source& source = fault.source;
  Exprs masks = source.find_all([&](const Expr& expr) {
    const std::string text = source.text(expr);
    const auto* sign = as<ast::Unary>(&expr);
    return is_one_of(text, {"float('-inf')", "float(\"-inf\")", "-float('inf')", "-float(\"inf\")",
                            "-math.inf", "-torch.inf"}) ||
           (in_half(fault) && sign != nullptr && number_in(sign->operand.get()) > 65504.0);
  });
  const auto is_elsewhere = [&](const Expr* mask) {
    return fault.at_cause.statement == nullptr ||
           Span(*mask).snippet != Span(*fault.at_cause.statement).snippet;
  };
  if (!std::ranges::all_of(masks, is_elsewhere)) std::erase_if(masks, is_elsewhere);
  Edit& edit =
      fault.offer("mask with -1e4 in place of -Inf; a row that is all masked then weighs every position");
  for (const Expr* mask : masks) edit.replace(*mask, "-1e4");
}

void skip_batch_without_targets(Fault& fault, const Operation& loss) {
  const Expr* target = loss.argument("target", 1);
  const Stmt* line = fault.line_of_step(fault.at_cause.statement);
  if (target == nullptr || line == nullptr) return;
  const Constructor criterion = fault.constructor(fault.cause.module);
  const Expr* ignored = criterion ? criterion.argument("ignore_index") : loss.argument("ignore_index");
  fault.offer("skip a batch whose targets are all ignored", "a mean over no targets")
      .insert_before(*fault.at_cause.statement,
                     fmt::format("if ({} == {}).all(): continue", fault.source.operand(*target),
                                 ignored != nullptr ? fault.source.operand(*ignored) : "-100"));
}

void guard_mean(Fault& fault, const Operation& call) {
  if (call.operands.size() != 1 || call.call == nullptr || !call.call->keywords.empty()) return;
  fault.offer("take the mean of no elements as 0", "enough elements")
      .replace(*call.expr,
               fmt::format("({0}.sum() / max({0}.numel(), 1))", fault.source.operand(*call.input())));
}

/// Such a power overflows, and no lower bound helps it.
bool has_large_base(const Fault& fault) {
  const std::vector<Fact> operands = fault.evidence["operands"].items();
  return !operands.empty() && std::abs(operands.front()["value"].number().value_or(0)) > 1 &&
         !fault.evidence["born"].is("nan");
}

void guard_op(Fault& fault) {
  const Site& cause = fault.cause;
  const Operation call = fault.operation_at(cause);
  const bool overflowed = cause.pass == "forward" && !fault.evidence["born"].is("nan");
  if (op_mentions(cause, {"softmax", "attention", "masked_fill", "where", "full"}))
    return use_finite_mask(fault);
  if (op_mentions(cause, {"cross_entropy", "nll_loss"}) && !overflowed)
    return skip_batch_without_targets(fault, call);
  if (const Constructor layer = fault.constructor(cause.module); layer && layer.argument("eps")) {
    layer.set(fault.offer(fmt::format("set eps=1e-4 on {}; this changes its output slightly", cause.module)),
              "eps", "1e-4");
  }
  // The operands of a layer's call are not those of an op inside the layer.
  if (call.call != nullptr && !call.name.starts_with(rules::base_op(cause))) return;

  if (call.argument("eps") != nullptr || call.is({"normalize", "cosine_similarity"})) {
    fault.offer(fmt::format("pass eps=1e-4 to `{}`; this changes its result for tiny inputs", call.name))
        .set_argument(call, "eps", "1e-4");
  } else if (op_is(cause, {"div", "truediv", "true_divide", "divide", "rdiv"})) {
    guard_divisor(fault, call.argument("other", 1));
  } else if (op_is(cause, {"reciprocal"})) {
    guard_divisor(fault, call.input());
  } else if (op_is(cause, {"sqrt", "rsqrt", "log", "log2", "log10"}) ||
             (op_is(cause, {"pow"}) && !has_large_base(fault))) {
    keep_positive(fault, call.input());
  } else if (op_is(cause, {"log1p"})) {
    guard(fault, call.input(), in_half(fault) ? ".clamp_min(-1 + 1e-3)" : ".clamp_min(-1 + 1e-6)", "keep ");
  } else if (op_is(cause, {"acos", "asin", "atanh", "arccos", "arcsin", "arctanh", "erfinv"})) {
    keep_inside_unit(fault, call.input(), "-1 + ");
  } else if (op_is(cause, {"logit"})) {
    keep_inside_unit(fault, call.input(), "");
  } else if (op_is(cause, {"acosh", "arccosh"})) {
    guard(fault, call.input(), ".clamp_min(1 + 1e-6)", "clamp the input");
  } else if (op_is(cause, {"exp", "expm1"})) {
    guard(fault, call.input(), in_half(fault) ? ".clamp_max(10)" : ".clamp_max(30)", {});
  } else if (op_is(cause, {"std", "var"})) {
    guard_spread(fault, call);
  } else if (op_mentions(cause, {"norm", "dist", "hypot", "atan2"}) && cause.pass == "backward") {
    shift_input(fault, call.input());
  } else if (op_is(cause, {"mean"}) && !overflowed) {
    guard_mean(fault, call);
  }
}

/// Rewrites every spelling of float16 in the config.
void leave_float16(Fault& fault, const std::string& dtype, const std::string& method,
                   std::string_view effect) {
  const Source& source = fault.source;
  Edit& edit = fault.offer(fmt::format("use {} in place of float16, {}", dtype, effect), "float16 ends at");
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

void widen(Fault& fault) {
  const Operation call = fault.operation_at(fault.cause);
  const bool own_operands = call.call == nullptr || call.name.starts_with(rules::base_op(fault.cause)) ||
                            op_mentions(fault.cause, {"loss"});
  if (own_operands && call.expr != nullptr && fault.cause.pass == "forward" &&
      fault.source.calls_of({"autocast"}).empty()) {
    Edit& edit =
        fault.offer(fmt::format("compute {} in float32", fault.quote(*call.expr)), "float16 ends at");
    const std::size_t tensors = std::ranges::count_if(
        fault.evidence["operands"].items(), [](Fact operand) { return operand["dtype"].is("float16"); });
    std::size_t cast = 0;
    for (const Expr* operand : call.operands) {
      if (as<ast::Literal>(operand) == nullptr && fault.source.constants_behind(*operand).empty() &&
          cast++ < tensors)
        edit.append(*operand, ".float()");
    }
  }
  leave_float16(fault, "bfloat16", "bfloat16", "which has the range of float32 but fewer digits");
  leave_float16(fault, "float32", "float", "which takes twice the memory");
}

}  // namespace

void fix_non_finite(Fault& fault) {
  const Fact origin = fault.evidence["origin"];
  if (origin.is("growth")) return slow_the_growth(fault);
  // A bad sample or checkpoint is mended in its file. An edit of the config would only hide it.
  if (!origin.is("op")) return;
  if (fault.cause.pass == "update") {
    raise_optimizer_eps(fault);
  } else {
    use_stable_form(fault);
    guard_op(fault);
  }
  if (in_half(fault)) widen(fault);
}

}  // namespace culprit::probes::fixes
