#include "op.h"

#include <ATen/core/function_schema.h>
#include <c10/util/flat_hash_map.h>

#include <map>
#include <string_view>

namespace culprit::adapter {
namespace {

// Names are listed without their in-place underscore.
constexpr std::pair<Effect, std::string_view> kEffects[] = {
    {Effect::Bounded,
     "relu relu6 hardtanh sigmoid tanh threshold_backward max_pool1d max_pool2d max_pool3d zero zeros "
     "zeros_like "
     "new_zeros ones ones_like new_ones rand rand_like randn randn_like"},
    {Effect::Moves,
     "to _to_copy type_as clone contiguous copy fill reshape reshape_as flatten ravel cat concat stack "
     "hstack "
     "vstack repeat tile flip roll pad constant_pad_nd pad_sequence pin_memory _pin_memory where masked_fill "
     "index_put _index_put_impl"},
    {Effect::Selects, "index index_select gather masked_select take take_along_dim repeat_interleave"},
    {Effect::Allocates,
     "empty empty_like empty_strided empty_permuted new_empty new_empty_strided resize resize_as set"},
    {Effect::Imports, "lift_fresh"},
    {Effect::Detaches, "detach"},
    {Effect::Inspects, "item is_nonzero isnan isinf isfinite"},
};

constexpr std::pair<Assertion, std::string_view> kAssertions[] = {
    {Assertion::Classes, "cross_entropy_loss nll_loss nll_loss2d nll_loss_nd"},
    {Assertion::Table, "embedding embedding_bag"},
    {Assertion::AlongDim, "index_select gather scatter scatter_add scatter_reduce index_add index_copy"},
    {Assertion::Subscripts, "index index_put _index_put_impl"},
    {Assertion::Flat, "take put"},
    {Assertion::OneHot, "one_hot"},
    {Assertion::Probabilities, "binary_cross_entropy"},
    {Assertion::Weights, "multinomial"},
};

constexpr std::string_view kIgnoreFirst = "copy fill zero normal uniform bernoulli random exponential";
constexpr std::string_view kChangeNoValue = "detach requires_grad record_stream retain_grad";
constexpr std::string_view kReshapeInPlace =
    "squeeze_ unsqueeze_ t_ transpose_ swapaxes_ swapdims_ as_strided_";
constexpr std::string_view kRnns = "lstm gru rnn_tanh rnn_relu";

struct Ops {
  ska::flat_hash_map<const char*, const Op*> by_address;  ///< Each schema owns the text of its name.
  std::map<std::string, Op> by_name;
};

Ops& ops = *new Ops;

bool listed(std::string_view words, const std::string& word) {
  return (" " + std::string(words) + " ").find(" " + word + " ") != std::string::npos;
}

Op op_from(const c10::FunctionSchema& schema) {
  const bool is_aten = schema.name().starts_with("aten::");
  Op op{.full_name = schema.name(), .name = schema.name().substr(is_aten ? 6 : 0)};
  const std::string stem = op.name.substr(0, op.name.size() - (op.name.ends_with('_') ? 1 : 0));
  for (const auto& [effect, names] : kEffects) {
    if (listed(names, stem)) op.effect = effect;
  }
  for (const auto& [assertion, names] : kAssertions) {
    if (listed(names, stem)) op.assertion = assertion;
  }
  if (listed(kReshapeInPlace, op.name)) op.effect = Effect::Moves;
  if (op.name.find("c10d") != std::string::npos) op.effect = Effect::Collective;
  op.is_view = !schema.is_mutable() && !schema.returns().empty() &&
               schema.returns()[0].alias_info() != nullptr && op.effect != Effect::Moves;
  op.returns_new = op.effect == Effect::Imports || op.name.starts_with("_foreach");
  op.is_rnn = listed(kRnns, stem);
  if (listed(kIgnoreFirst, stem) || op.effect == Effect::Imports || stem.ends_with("_like") ||
      stem.starts_with("new_"))
    op.unread = 1;
  if (stem.ends_with("_as")) op.unread = 2;

  for (std::size_t i = 0; i < std::min<std::size_t>(schema.arguments().size(), 64); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    const bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    if (is_written && !listed(kChangeNoValue, stem)) op.written |= std::uint64_t{1} << i;
    if (argument.is_out()) op.unread |= std::uint64_t{1} << i;
    const std::string& name = argument.name();
    if (name == "running_mean" && stem.find("backward") == std::string::npos) op.statistics = i;
    op.is_learning |= name == "weight" || name == "params" || name == "target";
    if (name == "train" || name == "training" || name == "use_input_stats") op.training = i;
  }
  return op;
}

}  // namespace

const Op* op_of(const at::RecordFunction& event) {
  const char* name = event.name();
  const auto known = ops.by_address.find(name);
  if (known != ops.by_address.end() && known->second->full_name == name) return known->second;
  const auto schema = event.operator_schema();
  if (!schema) return nullptr;
  Op& op = ops.by_name[schema->name() + "." + schema->overload_name()];
  op = op_from(*schema);
  return ops.by_address[name] = &op;
}

const Op* op_named(const std::string& name) {
  return &ops.by_name.try_emplace(name, Op{.full_name = name, .name = name}).first->second;
}

}  // namespace culprit::adapter
