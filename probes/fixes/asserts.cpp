// Values outside the range that a kernel accepts. No fix here clamps a label, which would only hide it.
#include <algorithm>

#include "probes/fixes/fault.h"
#include "probes/rules/out_of_range.h"
#include "probes/run/phases.h"

namespace culprit::probes::fixes {
namespace {

void ignore_void_label(Fault& fault) {
  const std::string value = fault.evidence["value"].text();
  Edit& edit = fault.offer(
      fmt::format(
          "if {0} means \"no label\", pass ignore_index={0} to the loss, which then leaves those targets out",
          value),
      "ignore_index");
  for (const Expr* loss :
       fault.source.calls_of({"cross_entropy", "nll_loss", "CrossEntropyLoss", "NLLLoss"})) {
    edit.set_argument(Operation(loss), "ignore_index", value);
  }
}

/// Has every step that loads the column begin by converting it.
void convert_column(Fault& fault, const std::string& description, std::string_view operation,
                    std::string_view repeats) {
  const engine::Config& config = fault.source.config();
  const std::string column = fault.evidence["column"].text();
  Edit& edit = fault.offer(description, repeats);
  for (std::size_t phase = 0; phase < config.phases.size(); ++phase) {
    const auto& columns = config.data[config.phases[phase].split].columns;
    const ast::Block& step = fault.source.phase_block(phase, "step").block;
    if (step.empty() || std::ranges::count(columns, engine::Symbol(column), &engine::ColumnConfig::name) == 0)
      continue;
    edit.insert_before(step.front(), fmt::format("{0} = {0} {1}", column, operation));
  }
}

void drop_shift(Fault& fault) {
  const Operation shift = fault.operation_at(fault.cause);
  if (!shift.is({"add", "sub", "add_", "sub_"}) || shift.operands.size() != 2 ||
      !number_in(shift.operands[1]))
    return;
  const Span code = shift.expr != nullptr ? Span(*shift.expr) : Span(*fault.at_cause.statement);
  Edit& edit =
      fault.offer(fmt::format("if the values already count from 0, drop the shift in {}", fault.quote(code)),
                  "already count from 0");
  const bool whole_line = shift.expr == nullptr ||
                          (as<ast::Evaluate>(fault.at_cause.statement) && !fault.source.parent(*shift.expr));
  whole_line ? edit.remove(*fault.at_cause.statement) : edit.unwrap(*shift.expr, *shift.input());
}

void take_raw_scores(Fault& fault) {
  const Operation call = fault.operation_at(fault.symptom);
  const Constructor criterion = fault.constructor(fault.symptom.module);
  const std::string description = "if these are raw scores, use the loss that applies the sigmoid itself";
  // A loss that is made where it is used, as in `BCELoss()(scores, y)`, has no path.
  const Operation made = criterion || !call.call ? criterion.call : Operation(call.call->callee.get());
  if (made.is({"BCELoss"})) {
    fault.offer(description, "raw scores").rename(made, "BCEWithLogitsLoss");
  } else if (call.is({"binary_cross_entropy"})) {
    Edit& edit = fault.offer(description, "raw scores");
    for (const Expr* loss : fault.source.calls_of({"binary_cross_entropy"})) {
      const Operation other(loss);
      if (other.input() == nullptr || Operation(fault.source.origin(other.input())).is({"sigmoid"})) continue;
      edit.rename(other, "binary_cross_entropy_with_logits");
    }
  } else if (call.is({"multinomial", "bernoulli"}) && call.input() != nullptr) {
    fault
        .offer(
            fmt::format("if {} holds raw scores, turn them into probabilities", fault.quote(*call.input())),
            "sample from")
        .append(*call.input(), call.is({"bernoulli"}) ? ".sigmoid()" : ".softmax(-1)");
  }
}

void widen_one_hot(Fault& fault) {
  const Operation call = fault.operation_at(fault.symptom);
  const auto largest = fault.evidence["largest"].number();
  if (!call.is({"one_hot"}) || !largest) return;
  const std::string classes = number_text(*largest + 1);
  fault.offer(fmt::format("if there are {0} classes, pass num_classes={0}", classes))
      .set_argument(call, "num_classes", classes, 1);
}

}  // namespace

void fix_device_assert(Fault& fault) {
  const Fact evidence = fault.evidence;
  const std::string column = evidence["column"].text();
  if (evidence["checks"].is("probability")) {
    if (!evidence["origin"].is("data")) return take_raw_scores(fault);
    if (evidence["value"].number() == 255.0)
      convert_column(fault, fmt::format("scale `{}` from 0..255 to 0..1", column), "/ 255",
                     "scale the column");
  } else if (evidence["origin"].is("op")) {
    if (evidence["value"].number() > 0.0) resize_layer(fault);
    drop_shift(fault);
  } else if (rules::marks_void(evidence)) {
    ignore_void_label(fault);
  } else {
    if (rules::counts_from_one(evidence)) {
      convert_column(fault,
                     fmt::format("the values of `{}` count from 1: subtract 1 from all of them", column),
                     "- 1", "subtract 1");
    }
    // One sample of a class that only evaluation meets is a slip, and not worth the trained weights.
    const engine::Config& config = fault.source.config();
    const bool is_lone = evidence["checks"].is("class") && evidence["offenders"].number() == 1.0 &&
                         !trains(config, config.phases[fault.phase]);
    if (is_lone || !rules::layer_looks_small(evidence)) return;
    resize_layer(fault, fmt::format("if {} is a real value, ", evidence["value"].text()));
    widen_one_hot(fault);
  }
}

}  // namespace culprit::probes::fixes
