// What a loss is given.
#include <algorithm>

#include "probes/fixes/fault.h"

namespace culprit::probes::fixes {
namespace {

std::vector<double> sizes_of(Fact shape) {
  std::vector<double> sizes;
  for (const Fact size : shape.items()) sizes.push_back(size.number().value_or(0));
  return sizes;
}

bool is_column(const Fault& fault, const Expr& expr) {
  const engine::Config& config = fault.source.config();
  const auto& columns = config.data[config.phases[fault.phase].split].columns;
  return std::ranges::count(columns, engine::Symbol(last_name(base_of(&expr))), &engine::ColumnConfig::name) >
         0;
}

}  // namespace

void match_loss_shapes(Fault& fault) {
  const Operation loss = fault.operation_at(fault.symptom);
  std::vector<Fact> shapes = fault.evidence["shapes"].items();
  if (shapes.size() < 2 || !loss.expr || !loss.input() || !loss.argument("target", 1)) return;
  // The evidence has the prediction first, also for `y - model(x)`.
  if (loss.is({"sub"}) && is_column(fault, *loss.input())) std::swap(shapes[0], shapes[1]);
  const bool input_is_longer = shapes[0].items().size() > shapes[1].items().size();
  const bool takes_classes = rules::op_mentions(fault.symptom, {"cross_entropy", "nll"}) &&
                             !rules::op_mentions(fault.symptom, {"binary"});
  const std::size_t place = input_is_longer && !takes_classes ? 0 : 1;
  const std::vector<double> longer = sizes_of(shapes[place]), shorter = sizes_of(shapes[1 - place]);

  for (std::size_t axis = longer.size(); axis-- > 1;) {
    std::vector<double> squeezed = longer;
    squeezed.erase(squeezed.begin() + axis);
    if (longer[axis] != 1 || (takes_classes ? longer.size() != shorter.size() : squeezed != shorter))
      continue;
    const auto operand = [&](const Operation& call) {
      return call.argument(place == 0 ? "input" : "target", place);
    };
    Edit& edit =
        fault.offer(fmt::format("drop the axis of size 1 from {}", fault.quote(*operand(loss))), "squeeze");
    for (const Expr* twin : fault.source.twins_of(*loss.expr)) {
      edit.append(*operand(twin == loss.expr ? loss : Operation(twin)), fmt::format(".squeeze({})", axis));
    }
    return;
  }
}

void fix_broadcast_loss(Fault& fault) { match_loss_shapes(fault); }

void fix_double_softmax(Fault& fault) {
  const Operation call = fault.operation_at(fault.cause);
  const Constructor layer = fault.constructor(fault.cause.module);
  const std::string description =
      fmt::format("drop {}; whatever else reads its result then gets raw scores too",
                  rules::actor(fault.cause, "the softmax"));
  if (layer.call.is({"Softmax", "Sigmoid", "Softmax2d"})) {
    const Operation container(fault.source.parent(*layer.call.expr));
    Edit& edit = fault.offer(description, "raw scores");
    // The layers after it keep their numbers, which are the keys of their weights.
    const bool is_last = container.is({"Sequential"}) && container.operands.size() > 1 &&
                         container.operands.back() == layer.call.expr;
    is_last ? edit.remove_argument(*layer.call.expr) : edit.replace(*layer.call.expr, "Identity()");
  } else if (call.is({"softmax", "sigmoid"}) && call.input() != nullptr) {
    Edit& edit = fault.offer(description, "raw scores");
    for (const Expr* twin : fault.source.twins_of(*call.expr)) {
      edit.unwrap(*twin, *Operation(twin).input());
    }
  }
}

}  // namespace culprit::probes::fixes
