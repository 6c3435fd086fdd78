#include "engine/nn/attention.h"
#include "engine/nn/init.h"
#include "engine/ops/map.h"
#include "engine/ops/nn/attention.h"
#include "engine/ops/reductions.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"

namespace culprit::engine {
namespace {

using ops::MapOp;

template <class... Values>
Value run(const Value& callee, const Values&... values) {
  return from_value<Object>(callee).call({{Value(values)...}});
}

/// `sublayers` is 2 in an encoder and 3 in a decoder.
void build_layer(Layer& layer, int sublayers) {
  const Value width = layer["d_model"], inner = layer["dim_feedforward"], dropout = layer["dropout"],
              bias = layer["bias"];
  const Arguments attention{{width, layer["nhead"], dropout, bias}, {{"batch_first", layer["batch_first"]}}};
  layer.add_part("self_attn", "MultiheadAttention", attention);
  if (sublayers == 3) layer.add_part("multihead_attn", "MultiheadAttention", attention);
  layer.add_part("linear1", "Linear", {{width, inner, bias}});
  layer.add_part("dropout", "Dropout", {{dropout}});
  layer.add_part("linear2", "Linear", {{inner, width, bias}});
  for (int i = 1; i <= sublayers; ++i) {
    layer.add_part(fmt::format("norm{}", i), "LayerNorm", {{width, layer["layer_norm_eps"], true, bias}});
  }
  for (int i = 1; i <= sublayers; ++i) layer.add_part(fmt::format("dropout{}", i), "Dropout", {{dropout}});

  Value activation = layer["activation"];
  if (const std::string* name = activation.text()) {
    if (*name != "relu" && *name != "gelu") refuse("activation should be relu/gelu, not {}", *name);
    activation = std::make_shared<OpFunction>(op(*name), false);
  }
  const Module* module = activation.object<Module>();
  const auto* function = activation.object<OpFunction>();
  layer.set("activation_relu_or_gelu",
            (function != nullptr && (function->op.name == "relu" || function->op.name == "gelu")) ||
                (module != nullptr && (module->is_a("ReLU") || module->is_a("GELU"))));
  layer.remove("activation");
  layer.set_attribute("activation", activation);
}

/// One sublayer, with its dropout, its residual connection, and its norm before or after.
Value residual(const Layer& layer, Symbol norm, Symbol dropout, const Value& input,
               const std::function<Value(const Value&)>& sublayer) {
  const bool norm_first = layer["norm_first"_name].truth();
  const Value sum =
      "add"_op(input, run(layer[dropout], sublayer(norm_first ? run(layer[norm], input) : input)));
  return norm_first ? sum : run(layer[norm], sum);
}

struct Masks {
  Value pairs, padding, is_causal;
};

Value attend(const Value& attention, const Value& query, const Value& memory, const Masks& masks,
             bool need_weights = false) {
  return run(attention, query, memory, memory, masks.padding, need_weights, masks.pairs, false,
             masks.is_causal)
      .elements()
      .at(0);
}

Value feed_forward(const Layer& layer, Symbol norm, Symbol dropout, const Value& input) {
  return residual(layer, norm, dropout, input, [&](const Value& x) {
    return run(layer["linear2"_name],
               run(layer["dropout"_name], run(layer["activation"_name], run(layer["linear1"_name], x))));
  });
}

bool is_fused(Layer& layer, const Tensor& input) {
  const auto* attention = layer["self_attn"_name].object<Layer>();
  return attention != nullptr && attention->is_a("MultiheadAttention") &&
         layer["activation_relu_or_gelu"_name].truth() && takes_fast_path(layer, *attention, input);
}

Value as_bool(const Value& mask) {
  return mask.is_none() || !mask.tensor().is_floating() ? mask : ops::map(MapOp::NotEqual, {mask, 0});
}

Value encode(Layer& layer, const Tensor& input, const Value& pairs, const Value& padding,
             const Value& is_causal) {
  // The fused kernel's softmax is the plain one, which is also what asking for the weights gives.
  const bool fused = is_fused(layer, input);
  const Masks masks =
      fused ? Masks{as_bool(pairs), as_bool(padding), false} : Masks{pairs, padding, is_causal};
  const Value attended = residual(layer, "norm1"_name, "dropout1"_name, input, [&](const Value& x) {
    return attend(layer["self_attn"_name], x, x, masks, fused);
  });
  return feed_forward(layer, "norm2"_name, "dropout2"_name, attended);
}

Value decode(Layer& layer, const Value& input, const Value& memory, const Value& pairs,
             const Value& memory_pairs, const Value& padding, const Value& memory_padding,
             const Value& is_causal, const Value& memory_is_causal) {
  Value x = residual(layer, "norm1"_name, "dropout1"_name, input, [&](const Value& query) {
    return attend(layer["self_attn"_name], query, query, {pairs, padding, is_causal});
  });
  x = residual(layer, "norm2"_name, "dropout2"_name, x, [&](const Value& query) {
    return attend(layer["multihead_attn"_name], query, memory,
                  {memory_pairs, memory_padding, memory_is_causal});
  });
  return feed_forward(layer, "norm3"_name, "dropout3"_name, x);
}

/// Every layer starts as a copy of the one that the first argument gives.
void build_stack(Layer& stack) {
  const Symbol argument = stack.constructor_parameters.front();
  const Value pattern = stack[argument], norm = stack["norm"];
  std::vector<Value> copies;
  while (std::ssize(copies) < stack.size("num_layers")) {
    copies.emplace_back(copy_tree(from_value<Module>(pattern), [](const Tensor& tensor, Module::Role role) {
      return role == Module::Role::Parameter ? make_parameter(copy_of(tensor), tensor.requires_grad())
                                             : copy_of(tensor);
    }));
  }
  stack.remove(argument);
  stack.remove("norm");
  stack.add_part("layers", "ModuleList", {{make_list(std::move(copies))}});
  stack.set_attribute("norm", norm);
}

Value last_norm(const Layer& stack, const Value& output) {
  return stack["norm"_name].is_none() ? output : run(stack["norm"_name], output);
}

/// For inference PyTorch cuts off padding that only trails, and puts zeros in its place afterwards.
Value zero_trailing_padding(const Tensor& output, const Tensor& padding) {
  const std::int64_t gaps = std::max<std::int64_t>(padding.size(1) - 1, 0);
  const Tensor resumes = ops::map(MapOp::Greater, {ops::narrow(padding, 1, 0, gaps),
                                                   ops::narrow(padding, 1, padding.size(1) - gaps, gaps)});
  const Tensor cut = ops::map(MapOp::LogicalAnd, {padding, ops::map(MapOp::Equal, {ops::sum(resumes), 0})});
  return ops::masked_fill(output, ops::unsqueeze(cut, -1), 0);
}

Value run_encoder(Layer& stack, const Tensor& input, const Value& pairs, const Value& padding,
                  bool is_causal) {
  const std::vector<Value> layers = stack["layers"_name].elements();
  Value output = input;
  for (const Value& layer : layers) {
    output = from_value<Object>(layer).call(
        {{output},
         {{"src_mask"_name, pairs}, {"src_key_padding_mask"_name, padding}, {"is_causal"_name, is_causal}}});
  }
  Layer* first = layers.empty() ? nullptr : layers.front().object<Layer>();
  if (pairs.is_none() && !padding.is_none() && stack["enable_nested_tensor"_name].truth() &&
      first != nullptr && first->is_a("TransformerEncoderLayer") && !(*first)["norm_first"_name].truth() &&
      is_fused(*first, input)) {
    output = zero_trailing_padding(output.tensor(), as_bool(padding).tensor());
  }
  return last_norm(stack, output);
}

Value run_decoder(Layer& stack, const Value& input, const Value& memory, const Value& pairs,
                  const Value& memory_pairs, const Value& padding, const Value& memory_padding,
                  const Value& is_causal, const Value& memory_is_causal) {
  Value output = input;
  for (const Value& layer : stack["layers"_name].elements()) {
    output =
        run(layer, output, memory, pairs, memory_pairs, padding, memory_padding, is_causal, memory_is_causal);
  }
  return last_norm(stack, output);
}

void add_half(Layer& model, const std::string& half, const std::string& type) {
  const Value custom = model["custom_" + half];
  model.remove("custom_" + half);
  if (!custom.is_none()) return model.set_attribute(half, custom);
  Arguments settings;
  for (const Symbol name : {"d_model", "nhead", "dim_feedforward", "dropout", "activation", "layer_norm_eps",
                            "batch_first", "norm_first", "bias"}) {
    settings.keywords.emplace_back(name, model[name]);
  }
  const Value norm =
      make_layer("LayerNorm", {{model["d_model"], model["layer_norm_eps"], true, model["bias"]}});
  model.add_part(half, type,
                 {{make_layer(type + "Layer", settings), model["num_" + half + "_layers"], norm}});
}

void build_transformer(Layer& model) {
  add_half(model, "encoder", "TransformerEncoder");
  add_half(model, "decoder", "TransformerDecoder");
  for (const auto& [_, module] : model.named_modules()) {
    if (module.get() != &model && module->created_at.where == model.created_at.where)
      module->constructor_parameters.clear();
  }
}

void reset_transformer(Layer& model) {
  for (const auto& [_, parameter] : model.named_parameters()) {
    if (parameter.dim() > 1) init::xavier_uniform(parameter);
  }
}

Value translate(Layer& model, const Value& source, const Value& target, const Value& source_pairs,
                const Value& target_pairs, const Value& memory_pairs, const Value& source_padding,
                const Value& target_padding, const Value& memory_padding, const Value& source_is_causal,
                const Value& target_is_causal, const Value& memory_is_causal) {
  const Value memory = run(model["encoder"_name], source, source_pairs, source_padding, source_is_causal);
  return run(model["decoder"_name], target, memory, target_pairs, memory_pairs, target_padding,
             memory_padding, target_is_causal, memory_is_causal);
}

Tensor subsequent_mask(std::int64_t size, const Value& /*device*/, std::optional<DType> dtype) {
  return ops::causal_mask(size, size, dtype.value_or(DType::Float32));
}

}  // namespace

void add_transformer_layers(Namespace& nn) {
  constexpr std::string_view kDecoderInputs =
      "forward(self, tgt, memory, tgt_mask=None, memory_mask=None, tgt_key_padding_mask=None, "
      "memory_key_padding_mask=None, "
      "tgt_is_causal=False, memory_is_causal=False)";
  add_layer(
      nn,
      {.constructor =
           "TransformerEncoderLayer(d_model, nhead, dim_feedforward=2048, dropout=0.1, activation='relu', "
           "layer_norm_eps=1e-05, batch_first=False, norm_first=False, bias=True, device=None, dtype=None)",
       .build = [](Layer& self) { build_layer(self, 2); },
       .forward =
           Native("forward(self, src, src_mask=None, src_key_padding_mask=None, is_causal=False)", encode)});
  add_layer(
      nn,
      {.constructor =
           "TransformerDecoderLayer(d_model, nhead, dim_feedforward=2048, dropout=0.1, activation='relu', "
           "layer_norm_eps=1e-05, batch_first=False, norm_first=False, bias=True, device=None, dtype=None)",
       .build = [](Layer& self) { build_layer(self, 3); },
       .forward = Native(kDecoderInputs, decode)});
  add_layer(nn, {.constructor = "TransformerEncoder(encoder_layer, num_layers, norm=None, "
                                "enable_nested_tensor=True, mask_check=True)",
                 .build = build_stack,
                 .forward = Native("forward(self, src, mask=None, src_key_padding_mask=None, is_causal=None)",
                                   run_encoder)});
  add_layer(nn, {.constructor = "TransformerDecoder(decoder_layer, num_layers, norm=None)",
                 .build = build_stack,
                 .forward = Native(kDecoderInputs, run_decoder)});

  NativeClass& transformer = add_layer(
      nn,
      {.constructor =
           "Transformer(d_model=512, nhead=8, num_encoder_layers=6, num_decoder_layers=6, "
           "dim_feedforward=2048, dropout=0.1, activation='relu', custom_encoder=None, custom_decoder=None, "
           "layer_norm_eps=1e-05, batch_first=False, norm_first=False, bias=True, device=None, dtype=None)",
       .build = build_transformer,
       .reset = reset_transformer,
       .forward =
           Native("forward(self, src, tgt, src_mask=None, tgt_mask=None, memory_mask=None, "
                  "src_key_padding_mask=None, tgt_key_padding_mask=None, memory_key_padding_mask=None, "
                  "src_is_causal=None, tgt_is_causal=None, memory_is_causal=False)",
                  translate),
       .methods = {{"generate_square_subsequent_mask(self, sz, device=None, dtype=None)",
                    [](Layer& /*self*/, std::int64_t size, const Value& device, std::optional<DType> dtype) {
                      return subsequent_mask(size, device, dtype);
                    }}}});
  transformer.statics.emplace_back("generate_square_subsequent_mask(sz, device=None, dtype=None)",
                                   subsequent_mask);
}

}  // namespace culprit::engine
