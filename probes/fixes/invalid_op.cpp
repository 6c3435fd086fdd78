// Shapes and dtypes that an op refuses.
#include <algorithm>

#include "probes/fixes/fault.h"

namespace culprit::probes::fixes {
namespace {

using rules::op_mentions;

void drop_short_batch(Fault& fault) {
  const engine::Config& config = fault.source.config();
  const engine::SplitConfig& split = config.data[config.phases[fault.phase].split];
  fault
      .offer(fmt::format("set drop_last on the {} split; each epoch then leaves out its last batch, of {}",
                         split.name, fault.evidence["batch_size"].text()),
             "drop_last")
      .set_flag(split.where.pointer + "/drop_last", true);
}

/// A reshape with a size written in it that the input does not have.
void mend_reshape(Fault& fault, const Operation& call) {
  if (!call.is({"view", "reshape"}) || !call.is_method) return;
  const Source& source = fault.source;
  if (call.is({"view"}) && fault.evidence["reason"].text().find("stride") != std::string::npos) {
    fault.offer("use reshape, which copies where view cannot do without", "reshape").rename(call, "reshape");
  } else if (fault.evidence["batch_size"].known() && call.operands.size() > 2 &&
             !source.constants_behind(*call.operands[1]).empty()) {
    const bool infers =
        std::ranges::any_of(call.operands, [&](const Expr* size) { return source.text(*size) == "-1"; });
    fault.offer("take the size of the batch from the tensor", "take the batch size")
        .replace(*call.operands[1], infers ? source.operand(*base_of(call.input())) + ".size(0)" : "-1");
  } else if (call.operands.size() == 3) {
    const Span whole(*call.expr);
    fault.offer("flatten each sample, whatever its size")
        .replace({whole.snippet, source.grouped(*call.input()).end, whole.end}, ".flatten(1)");
  }
}

std::string cast_to(std::string_view dtype) {
  if (dtype == "int64") return ".long()";
  return dtype == "float32" ? ".float()" : fmt::format(".to(torch.{})", dtype);
}

bool is_float(std::string_view dtype) { return dtype.find("float") != std::string::npos; }

/// Which operand has the wrong dtype, and the dtype that it needs.
std::optional<std::pair<std::size_t, std::string>> misfit(const Fault& fault) {
  std::vector<std::string> dtypes;
  for (const Fact dtype : fault.evidence["dtypes"].items()) dtypes.push_back(dtype.text());
  if (dtypes.empty()) return std::nullopt;
  const Site& op = fault.symptom;
  const auto needs = [&](std::size_t place, const std::string& dtype) {
    return place < dtypes.size() && dtypes[place] != dtype ? std::optional(std::pair(place, dtype))
                                                           : std::nullopt;
  };
  const std::vector<Fact> shapes = fault.evidence["shapes"].items();
  const bool one_shape = shapes.size() > 1 && shapes[0].text() == shapes[1].text();
  if (op_mentions(op, {"embedding", "one_hot"})) return needs(0, "int64");
  if (op_mentions(op, {"cross_entropy", "nll"}) && !op_mentions(op, {"binary"}) && !one_shape)
    return needs(1, "int64");
  if (op_mentions(op, {"masked"})) return needs(1, "bool");
  if (op_mentions(op, {"where"})) return needs(0, "bool");
  if (dtypes.size() == 1) return is_float(dtypes[0]) ? std::nullopt : needs(0, "float32");
  // A target follows the prediction, and an input follows the weights.
  if (op_mentions(op, {"loss", "entropy", "kl_div"})) return needs(1, dtypes[0]);
  if (!is_float(dtypes[1]) || (dtypes[1] == "float64" && fault.module(op.module) == nullptr)) {
    return is_float(dtypes[0]) ? needs(1, dtypes[0]) : needs(0, "float32");
  }
  return needs(0, dtypes[1]);
}

void cast_operand(Fault& fault, const Operation& call) {
  const auto wrong = misfit(fault);
  if (!wrong || call.expr == nullptr) return;
  const auto& [place, dtype] = *wrong;
  const auto operand = [&, place = place](const Operation& of) {
    return of.argument(place == 0 ? "input" : "target", place);
  };
  if (operand(call) == nullptr) return;
  Edit& edit = fault.offer(fmt::format("convert {} to {}", fault.quote(*operand(call)), dtype),
                           cast_to(dtype) == ".long()" ? ".long()" : "");
  for (const Expr* twin : fault.source.twins_of(*call.expr)) {
    edit.append(*operand(twin == call.expr ? call : Operation(twin)), cast_to(dtype));
  }
}

}  // namespace

void fix_invalid_op(Fault& fault) {
  const Operation call = fault.operation_at(fault.symptom);
  resize_layer(fault);
  mend_reshape(fault, call);
  if (fault.evidence["batch_size"].known()) drop_short_batch(fault);
  if (op_mentions(fault.symptom, {"loss", "entropy"})) match_loss_shapes(fault);
  if (!fault.evidence["layer"]["needed"].known()) cast_operand(fault, call);
}

}  // namespace culprit::probes::fixes
