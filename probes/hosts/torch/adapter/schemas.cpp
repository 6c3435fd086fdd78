#include "schemas.h"

#include <ATen/core/function_schema.h>

#include <algorithm>

namespace culprit::probes::adapter {
namespace {

constexpr std::pair<Assertion, std::string_view> kAssertions[] = {
    {Assertion::Classes, "cross_entropy_loss nll_loss nll_loss2d nll_loss_nd"},
    {Assertion::Table, "embedding embedding_bag"},
    {Assertion::AlongDim, "index_select gather scatter scatter_add scatter_reduce index_add index_copy"},
    {Assertion::Subscripts, "index index_put index_put_impl"},
    {Assertion::Flat, "take put"},
    {Assertion::OneHot, "one_hot"},
    {Assertion::Probabilities, "binary_cross_entropy"},
    {Assertion::Weights, "multinomial"},
};

/// Their schemas call them writes.
constexpr std::string_view kChangeNoValue = "detach requires_grad record_stream retain_grad";

Schema read_schema(const c10::FunctionSchema& given) {
  const std::string& name = given.name();
  const Op& op = op_named(name.substr(name.starts_with("aten::") ? 6 : 0));
  Schema schema{.full_name = name, .op = &op};
  for (const auto& [assertion, stems] : kAssertions) {
    if (op.is_among(stems)) schema.assertion = assertion;
  }
  schema.is_view = !given.is_mutable() && !given.returns().empty() &&
                   given.returns()[0].alias_info() != nullptr && !op.has(kCopies);
  schema.returns_new = op.has(kImports) || op.name.starts_with("_foreach");
  for (const c10::Argument& argument : given.arguments()) {
    const std::size_t place = schema.arguments.size();
    if (place == 64) break;
    const bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    if (is_written && !op.is_among(kChangeNoValue)) schema.written |= std::uint64_t{1} << place;
    if (argument.is_out() || !op.reads(place)) schema.unread |= std::uint64_t{1} << place;
    const std::string& role = schema.arguments.emplace_back(argument.name());
    if (role == "running_mean" && op.has(kKeepsStatistics)) schema.statistics = static_cast<int>(place);
    schema.is_learning |= role == "weight" || role == "params" || role == "target";
  }
  return schema;
}

}  // namespace

Mode Schema::mode_in(c10::ArrayRef<const c10::IValue> values) const {
  return mode_of(*op, [&](std::string_view name) -> std::optional<double> {
    const std::size_t place = std::ranges::find(arguments, name) - arguments.begin();
    if (place >= values.size() || values[place].isNone()) return std::nullopt;
    if (!values[place].isTensor()) return values[place].toScalar().toDouble();
    return values[place].toTensor().defined() ? std::optional(1.0) : std::nullopt;
  });
}

const Schema* Schemas::of(const at::RecordFunction& event) {
  const char* name = event.name();
  const auto known = by_address_.find(name);
  if (known != by_address_.end() && known->second->full_name == name) return known->second;
  const auto given = event.operator_schema();
  if (!given) return nullptr;
  Schema& schema = by_name_[given->name() + "." + given->overload_name()];
  schema = read_schema(*given);
  return by_address_[name] = &schema;
}

}  // namespace culprit::probes::adapter
