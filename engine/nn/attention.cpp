#include "engine/nn/attention.h"

#include <cmath>

#include "engine/nn/init.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/concat.h"
#include "engine/ops/dtypes.h"
#include "engine/ops/nn/attention.h"
#include "engine/ops/nn/padding.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/reductions.h"
#include "engine/ops/views.h"
#include "engine/tensor/context.h"
#include "engine/values/containers.h"

namespace culprit::engine {
namespace {

using ops::OptionalTensor;
/// Query, key and value.
using Triple = std::array<Tensor, 3>;

void build(Layer& layer) {
  const std::int64_t width = layer.size("embed_dim"), heads = layer.size("num_heads");
  if (width == 0 || heads == 0) refuse("embed_dim and num_heads must be greater than 0");
  if (width % heads != 0) refuse("embed_dim must be divisible by num_heads");
  layer.set("head_dim", width / heads);
  for (const Symbol name : {"kdim", "vdim"}) {
    if (layer[name].is_none()) layer.set(name, width);
  }
  const bool packed = layer.size("kdim") == width && layer.size("vdim") == width;
  layer.add_parameter("in_proj_weight", {3 * width, width}, packed);
  layer.add_parameter("q_proj_weight", {width, width}, !packed);
  layer.add_parameter("k_proj_weight", {width, layer.size("kdim")}, !packed);
  layer.add_parameter("v_proj_weight", {width, layer.size("vdim")}, !packed);
  layer.add_parameter("in_proj_bias", {3 * width}, layer["bias"].truth());
  for (const Symbol name : {"bias_k", "bias_v"})
    layer.add_parameter(name, {1, 1, width}, layer["add_bias_kv"].truth());
  layer.add_part("out_proj", "Linear", {{width, width, layer["bias"]}});
}

void reset(Layer& layer) {
  for (const Symbol name : {"in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight"})
    init::xavier_uniform(layer[name]);
  for (const Symbol name : {"bias_k", "bias_v"}) init::xavier_normal(layer[name]);
  init::constant(layer["in_proj_bias"], 0);
  init::constant(from_value<Layer>(layer["out_proj"])["bias"], 0);
}

/// The inputs as [steps, batch, features].
Triple time_major(const Layer& layer, const Triple& given) {
  const auto& [query, key, value] = given;
  if ((query.dim() != 2 && query.dim() != 3) || key.dim() != query.dim() || value.dim() != query.dim()) {
    refuse("query, key and value should all be unbatched 2D or batched 3D tensors, but got {}, {} and {}",
           query.shape(), key.shape(), value.shape());
  }
  if (query.size(-1) != layer.size("embed_dim"_name)) {
    ops::refuse_misfit("embed_dim", query.size(-1),
                       fmt::format("was expecting embedding dimension of {}, but got {}",
                                   layer.size("embed_dim"_name), query.size(-1)));
  }
  Triple arranged;
  for (int i = 0; i < 3; ++i) {
    arranged[i] = i > 0 && given[i].is(given[i - 1])  ? arranged[i - 1]
                  : given[i].dim() == 2               ? ops::unsqueeze(given[i], 1)
                  : layer["batch_first"_name].truth() ? ops::transpose(given[i], 0, 1)
                                                      : given[i];
  }
  if (arranged[1].size(0) != arranged[2].size(0) || arranged[1].size(1) != arranged[0].size(1) ||
      arranged[2].size(1) != arranged[0].size(1)) {
    refuse("the sequence and batch sizes of query {}, key {} and value {} do not match", query.shape(),
           key.shape(), value.shape());
  }
  return arranged;
}

/// A linear layer whose result is cut into 1 or 3 `parts`. PyTorch copies a batch_first input here, and so do
/// we, but in its own order: attention is much faster on a sample whose steps lie together.
std::vector<Tensor> project_steps(const Tensor& steps, const Value& weight, const Value& bias, int parts) {
  const Tensor samples = ops::transpose(steps, 0, 1);
  const bool by_sample = !steps.is_contiguous() && samples.is_contiguous();
  const Tensor whole = "linear"_op(by_sample ? "clone"_op(samples) : Value(steps), weight, bias).tensor();
  const std::int64_t width = whole.size(-1) / parts;
  std::vector<Tensor> projected =
      parts == 1 ? std::vector{whole} : ops::split(whole, {width, width, width}, -1);
  if (by_sample) {
    for (Tensor& part : projected) part = ops::transpose(part, 0, 1);
  }
  return projected;
}

std::vector<Tensor> project(const Layer& layer, const Triple& inputs) {
  const Value &packed = layer["in_proj_weight"_name], &bias = layer["in_proj_bias"_name];
  if (!packed.is_none() && inputs[0].is(inputs[1]) && inputs[1].is(inputs[2])) {
    return project_steps(inputs[0], packed, bias, 3);
  }
  const std::vector<Tensor> biases =
      bias.is_none() ? std::vector<Tensor>(3) : ops::chunk(bias.tensor(), 3, 0);
  const std::vector<Tensor> weights = packed.is_none() ? std::vector{layer["q_proj_weight"_name].tensor(),
                                                                     layer["k_proj_weight"_name].tensor(),
                                                                     layer["v_proj_weight"_name].tensor()}
                                                       : ops::chunk(packed.tensor(), 3, 0);
  std::vector<Tensor> projected(3);
  for (int i = 0; i < 3; ++i) projected[i] = project_steps(inputs[i], weights.at(i), biases.at(i), 1).front();
  return projected;
}

/// Appends the learned step and the step of zeros that the layer may have, and splits into [batch, heads,
/// steps, size].
Tensor into_heads(const Layer& layer, Tensor steps, const Value* learned_step = nullptr) {
  const Dims one_step{1, steps.size(1), steps.size(2)};
  if (learned_step != nullptr && !learned_step->is_none()) {
    steps = ops::cat({steps, ops::expand(ops::cast(learned_step->tensor(), steps.dtype()), one_step)});
  }
  if (learned_step != nullptr && layer["add_zero_attn"_name].truth())
    steps = ops::cat({steps, Tensor::full(one_step, 0, steps.dtype())});
  const std::int64_t heads = layer.size("num_heads"_name);
  return ops::permute(ops::reshape(steps, {steps.size(0), steps.size(1), heads, layer.size("head_dim"_name)}),
                      {1, 2, 0, 3});
}

Tensor additive(const Tensor& mask, std::string_view name, DType dtype) {
  if (mask.dtype() == DType::Bool) return ops::additive_mask(mask, dtype);
  if (!mask.is_floating()) refuse("only bool and floating types of {} are supported", name);
  return ops::cast(mask, dtype);
}

/// Both masks as one that broadcasts to `scores`, which is [batch, heads, queries, keys]; undefined for none.
Tensor merge_masks(const OptionalTensor& pairs, const OptionalTensor& padding, const Dims& scores,
                   bool batched, DType dtype) {
  Tensor merged;
  if (pairs) {
    const Dims expected =
        pairs->dim() == 3 ? Dims{scores[0] * scores[1], scores[2], scores[3]} : Dims{scores[2], scores[3]};
    if (pairs->shape() != expected)
      refuse("The shape of the {}D attn_mask is {}, but should be {}.", pairs->dim(), pairs->shape(),
             expected);
    merged = additive(pairs->dim() == 3 ? ops::reshape(*pairs, scores) : *pairs, "attn_mask", dtype);
  }
  if (!padding) return merged;
  const Dims expected = batched ? Dims{scores[0], scores[3]} : Dims{scores[3]};
  if (padding->shape() != expected)
    refuse("Expected key_padding_mask of shape {}, but got {}", expected, padding->shape());
  const Tensor padded_keys =
      additive(ops::reshape(*padding, {scores[0], 1, 1, scores[3]}), "key_padding_mask", dtype);
  return merged ? merged + padded_keys : padded_keys;
}

/// The attended values and the weights. Unlike scaled_dot_product_attention, it turns a fully masked row into
/// NaN.
std::pair<Tensor, Tensor> attend_in_steps(const Triple& heads, const Tensor& mask, double dropout) {
  const auto& [query, key, value] = heads;
  const Value scores =
      "matmul"_op("mul"_op(query, 1 / std::sqrt(query.size(-1))), ops::transpose(key, -2, -1));
  Value weights = "softmax"_op(mask ? "add"_op(scores, mask) : scores, -1);
  if (dropout > 0) weights = "dropout"_op(weights, dropout);
  return {"matmul"_op(weights, value).tensor(), weights.tensor()};
}

Tensor project_out(const Layer& layer, const Tensor& attended) {
  const Layer& projection = from_value<Layer>(layer["out_proj"_name]);
  const Value steps = "flatten"_op(ops::permute(attended, {2, 0, 1, 3}), 2);
  return "linear"_op(steps, projection["weight"_name], projection["bias"_name]).tensor();
}

Value forward(Layer& layer, const Tensor& query, const Tensor& key, const Tensor& value,
              const OptionalTensor& padding, bool need_weights, const OptionalTensor& pairs,
              bool average_weights, bool is_causal) {
  const Scoped named(context().site.op, "multi_head_attention"_name);
  if (is_causal && !pairs) refuse("Need attn_mask if specifying the is_causal hint.");
  const bool batched = query.dim() == 3;
  const std::vector<Tensor> projected = project(layer, time_major(layer, {query, key, value}));
  const Triple heads{into_heads(layer, projected[0]), into_heads(layer, projected[1], &layer["bias_k"_name]),
                     into_heads(layer, projected[2], &layer["bias_v"_name])};

  const bool has_float_mask = (pairs && pairs->is_floating()) || (padding && padding->is_floating());
  const bool in_steps = need_weights || (query.is(key) && key.is(value) && (pairs || padding) &&
                                         !has_float_mask && takes_fast_path(layer, layer, query));
  const bool trusts_hint = is_causal && !padding && !in_steps;
  const Dims scores{heads[0].size(0), heads[0].size(1), heads[0].size(2), projected[1].size(0)};
  Tensor mask = trusts_hint ? Tensor() : merge_masks(pairs, padding, scores, batched, heads[0].dtype());
  if (mask && heads[1].size(2) > scores[3]) mask = ops::pad_constant(mask, {0, heads[1].size(2) - scores[3]});

  const double dropout = layer.training ? layer["dropout"_name].number() : 0;
  auto [attended, weights] = in_steps
                                 ? attend_in_steps(heads, mask, dropout)
                                 : std::pair("scaled_dot_product_attention"_op(heads[0], heads[1], heads[2],
                                                                               mask, dropout, trusts_hint)
                                                 .tensor(),
                                             Tensor());
  Tensor output = project_out(layer, attended);
  output = !batched                            ? ops::squeeze(output, 1)
           : layer["batch_first"_name].truth() ? ops::transpose(output, 0, 1)
                                               : output;
  if (!need_weights) return make_tuple({output, Value()});
  if (average_weights) weights = ops::mean(weights, {1});
  return make_tuple({output, batched ? weights : ops::squeeze(weights, 0)});
}

}  // namespace

bool takes_fast_path(Module& owner, const Layer& attention, const Tensor& input) {
  const Modes& modes = context().modes;
  if (owner.training || modes.autocast || input.dim() != 3 || !attention["batch_first"_name].truth() ||
      attention.size("num_heads"_name) % 2 != 0 || attention["in_proj_weight"_name].is_none() ||
      attention["in_proj_bias"_name].is_none() || !attention["bias_k"_name].is_none() ||
      attention["add_zero_attn"_name].truth()) {
    return false;
  }
  const auto learns = [](const auto& named) { return named.second.requires_grad(); };
  return !modes.grad || (!input.requires_grad() && std::ranges::none_of(owner.named_parameters(), learns));
}

void add_attention_layers(Namespace& nn) {
  add_layer(nn,
            {.constructor = "MultiheadAttention(embed_dim, num_heads, dropout=0.0, bias=True, "
                            "add_bias_kv=False, add_zero_attn=False, "
                            "kdim=None, vdim=None, batch_first=False, device=None, dtype=None)",
             .build = build,
             .reset = reset,
             .forward = Native(
                 "forward(self, query, key, value, key_padding_mask=None, need_weights=True, attn_mask=None, "
                 "average_attn_weights=True, is_causal=False)",
                 forward)});
}

}  // namespace culprit::engine
