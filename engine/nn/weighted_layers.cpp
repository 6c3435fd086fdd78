// Linear, convolutional and embedding layers.
#include "engine/nn/init.h"
#include "engine/nn/layer.h"
#include "engine/ops/nn/padding.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/views.h"

namespace culprit::engine {
namespace {

void add_weight_and_bias(Layer& layer, const Dims& shape, std::int64_t outputs) {
  layer.add_parameter("weight", shape);
  layer.add_parameter("bias", {outputs}, layer["bias"].truth());
}

void reset_within(Layer& layer, std::int64_t fan) {
  init::within_fan(layer["weight"], fan);
  init::within_fan(layer["bias"], fan);
}

void reset_by_fan_in(Layer& layer) { reset_within(layer, init::fan_in(layer["weight"].tensor())); }

void build_linear(Layer& layer) {
  add_weight_and_bias(layer, {layer.size("out_features"), layer.size("in_features")},
                      layer.size("out_features"));
}

void build_bilinear(Layer& layer) {
  const std::int64_t outputs = layer.size("out_features");
  add_weight_and_bias(layer, {outputs, layer.size("in1_features"), layer.size("in2_features")}, outputs);
}

void check_padding(const Layer& layer, bool transposed) {
  const std::string& mode = from_value<std::string>(layer["padding_mode"]);
  if (transposed && mode != "zeros")
    refuse("Only \"zeros\" padding mode is supported for {}", layer.type_name());
  if (mode != "zeros" && mode != "reflect" && mode != "replicate" && mode != "circular") {
    refuse("padding_mode must be one of zeros, reflect, replicate or circular, but got padding_mode='{}'",
           mode);
  }
  const std::string* name = layer["padding"].text();
  if (name == nullptr || *name == "valid") return;
  if (*name != "same") refuse("Invalid padding string '{}', should be one of 'same' or 'valid'", *name);
  if (std::ranges::max(to_dims(layer["stride"])) > 1)
    refuse("padding='same' is not supported for strided convolutions");
}

template <int kRank>
void build_convolution(Layer& layer) {
  const bool transposed = layer.find("output_padding") != nullptr;
  for (const Symbol name : {"kernel_size", "stride", "padding", "dilation", "output_padding"}) {
    const Value* given = layer.find(name);
    if (given != nullptr && given->text() == nullptr)
      layer.set(name, ops::per_axis(to_dims(*given), kRank, name.text()));
  }
  check_padding(layer, transposed);
  const std::int64_t groups = layer["groups"].integer(), inputs = layer.size("in_channels"),
                     outputs = layer.size("out_channels");
  if (groups <= 0) refuse("groups must be a positive integer");
  if (inputs % groups != 0) refuse("in_channels must be divisible by groups");
  if (outputs % groups != 0) refuse("out_channels must be divisible by groups");
  const Dims kernel = ops::per_axis(to_dims(layer["kernel_size"]), kRank, "kernel_size");
  add_weight_and_bias(layer,
                      transposed ? ops::image_shape(inputs, outputs / groups, kernel)
                                 : ops::image_shape(outputs, inputs / groups, kernel),
                      outputs);
}

Value convolve(Layer& layer, const Value& input) {
  const Value &mode = layer["padding_mode"_name], &padding = layer["padding"_name];
  if (from_value<std::string>(mode) == "zeros" || (padding.text() != nullptr && *padding.text() == "valid")) {
    return layer.call_op({{input}});
  }
  Dims widths;
  if (padding.text() != nullptr) {
    widths = ops::same_padding(to_dims(layer["kernel_size"_name]), to_dims(layer["dilation"_name]));
  } else {
    for (const std::int64_t width : to_dims(padding)) {
      widths.insert(0, width);
      widths.insert(0, width);
    }
  }
  return layer.call_op({{"pad"_op(input, widths, mode)}, {{"padding"_name, 0}}});
}

/// `output_size` picks the output padding.
Value convolve_transposed(Layer& layer, const Tensor& input, const std::optional<Dims>& output_size) {
  if (!output_size) return layer.call_op({{input}});
  const Dims kernel = ops::spatial(layer["weight"_name].tensor().shape());
  const int rank = kernel.size();
  if (output_size->size() < rank || input.dim() < rank)
    refuse("output_size must have {} or {} elements", rank, rank + 2);
  const auto setting = [&](Symbol name) { return ops::per_axis(to_dims(layer[name]), rank, name.text()); };
  const Dims stride = setting("stride"_name), padding = setting("padding"_name),
             dilation = setting("dilation"_name);
  Dims extra;
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t least = (input.size(axis - rank) - 1) * stride[axis] - 2 * padding[axis] +
                               dilation[axis] * (kernel[axis] - 1) + 1;
    extra.push_back((*output_size)[output_size->size() - rank + axis] - least);
    if (extra.back() < 0 || extra.back() >= stride[axis]) {
      refuse("requested an output size of {}, but valid sizes on spatial axis {} range from {} to {}",
             *output_size, axis, least, least + stride[axis] - 1);
    }
  }
  return layer.call_op({{input}, {{"output_padding"_name, extra}}});
}

void build_embedding(Layer& layer) {
  const std::int64_t rows = layer.size("num_embeddings");
  if (const auto padding = from_value<std::optional<std::int64_t>>(layer["padding_idx"])) {
    if (*padding < -rows || *padding >= rows) refuse("Padding_idx must be within num_embeddings");
    layer.set("padding_idx", *padding < 0 ? *padding + rows : *padding);
  }
  layer.add_parameter("weight", {rows, layer.size("embedding_dim")});
}

void reset_embedding(Layer& layer) {
  init::normal(layer["weight"], 0, 1);
  if (layer["padding_idx"].is_none()) return;
  init::constant(ops::select(layer["weight"].tensor().detach(), 0, layer["padding_idx"].integer()), 0);
}

Value pretrained_embedding(const Tensor& table, bool freeze, const Value& padding, const Value& max_norm,
                           const Value& norm_type, const Value& by_frequency, const Value& sparse) {
  if (table.dim() != 2) refuse("Embeddings parameter is expected to be 2-dimensional");
  Value made = make_layer(
      "Embedding", {{table.size(0), table.size(1), padding, max_norm, norm_type, by_frequency, sparse}});
  Module& layer = *made.object<Module>();
  layer.add("weight", make_parameter(table, !freeze), Module::Role::Parameter);
  layer.constructor_parameters.clear();  // Its sizes are no arguments of this call.
  return made;
}

void add_convolutions(Namespace& nn) {
  Native forward("forward(self, input)", convolve);
  const auto add = [&](std::string_view constructor, std::string_view op, void (*build)(Layer&)) {
    add_layer(nn, {.constructor = constructor,
                   .op = op,
                   .build = build,
                   .reset = reset_by_fan_in,
                   .forward = forward,
                   .base = "_ConvNd"});
  };
  add("Conv1d(in_channels, out_channels, kernel_size, stride=1, padding=0, dilation=1, groups=1, bias=True, "
      "padding_mode='zeros', device=None, dtype=None)",
      "conv1d", build_convolution<1>);
  add("Conv2d(in_channels, out_channels, kernel_size, stride=1, padding=0, dilation=1, groups=1, bias=True, "
      "padding_mode='zeros', device=None, dtype=None)",
      "conv2d", build_convolution<2>);
  add("Conv3d(in_channels, out_channels, kernel_size, stride=1, padding=0, dilation=1, groups=1, bias=True, "
      "padding_mode='zeros', device=None, dtype=None)",
      "conv3d", build_convolution<3>);
  forward = {"forward(self, input, output_size=None)", convolve_transposed};
  add("ConvTranspose1d(in_channels, out_channels, kernel_size, stride=1, padding=0, output_padding=0, "
      "groups=1, bias=True, dilation=1, padding_mode='zeros', device=None, dtype=None)",
      "conv_transpose1d", build_convolution<1>);
  add("ConvTranspose2d(in_channels, out_channels, kernel_size, stride=1, padding=0, output_padding=0, "
      "groups=1, bias=True, dilation=1, padding_mode='zeros', device=None, dtype=None)",
      "conv_transpose2d", build_convolution<2>);
  add("ConvTranspose3d(in_channels, out_channels, kernel_size, stride=1, padding=0, output_padding=0, "
      "groups=1, bias=True, dilation=1, padding_mode='zeros', device=None, dtype=None)",
      "conv_transpose3d", build_convolution<3>);
}

void add_embeddings(Namespace& nn) {
  NativeClass& embedding = add_layer(
      nn,
      {.constructor = "Embedding(num_embeddings, embedding_dim, padding_idx=None, max_norm=None, "
                      "norm_type=2.0, scale_grad_by_freq=False, sparse=False, ..., device=None, dtype=None)",
       .op = "embedding",
       .build = build_embedding,
       .reset = reset_embedding});
  embedding.statics.emplace_back(
      "from_pretrained(embeddings, freeze=True, padding_idx=None, max_norm=None, norm_type=2.0, "
      "scale_grad_by_freq=False, sparse=False)",
      pretrained_embedding);
  add_layer(
      nn,
      {.constructor = "EmbeddingBag(num_embeddings, embedding_dim, max_norm=None, norm_type=2.0, "
                      "scale_grad_by_freq=False, mode='mean', sparse=False, ..., include_last_offset=False, "
                      "padding_idx=None, device=None, dtype=None)",
       .op = "embedding_bag",
       .build = build_embedding,
       .reset = reset_embedding,
       .forward = Native("forward(self, input, offsets=None, per_sample_weights=None)", [](Layer& self,
                                                                                           const Value& input,
                                                                                           const Value&
                                                                                               offsets,
                                                                                           const Value&
                                                                                               weights) {
         return self.call_op({{input, self["weight"_name], offsets}, {{"per_sample_weights"_name, weights}}});
       })});
}

}  // namespace

void add_weighted_layers(Namespace& nn) {
  add_layer(nn, {"Linear(in_features, out_features, bias=True, device=None, dtype=None)", "linear",
                 build_linear, reset_by_fan_in});
  add_layer(nn, {.constructor =
                     "Bilinear(in1_features, in2_features, out_features, bias=True, device=None, dtype=None)",
                 .op = "bilinear",
                 .build = build_bilinear,
                 .reset = [](Layer& self) { reset_within(self, self.size("in1_features")); },
                 .inputs = Signature("forward(input1, input2)")});
  add_layer(nn, {.constructor = "PReLU(num_parameters=1, init=0.25, device=None, dtype=None)",
                 .op = "prelu",
                 .build = [](Layer& self) { self.add_parameter("weight", {self.size("num_parameters")}); },
                 .reset = [](Layer& self) { init::constant(self["weight"], self["init"].number()); }});
  add_convolutions(nn);
  add_embeddings(nn);
}

}  // namespace culprit::engine
