// Layers without parameters: each is an op with stored arguments.
#include "engine/nn/layer.h"
#include "engine/ops/nn/dropout.h"
#include "engine/ops/nn/support.h"

namespace culprit::engine {
namespace {

struct Row {
  std::string_view constructor, op;
};

constexpr Row kOfOneInput[] = {
    {"ReLU(inplace=False)", "relu"},
    {"ReLU6(inplace=False)", "relu6"},
    {"LeakyReLU(negative_slope=0.01, inplace=False)", "leaky_relu"},
    {"ELU(alpha=1.0, inplace=False)", "elu"},
    {"SELU(inplace=False)", "selu"},
    {"CELU(alpha=1.0, inplace=False)", "celu"},
    {"GELU(approximate='none')", "gelu"},
    {"SiLU(inplace=False)", "silu"},
    {"Mish(inplace=False)", "mish"},
    {"Sigmoid()", "sigmoid"},
    {"Tanh()", "tanh"},
    {"LogSigmoid()", "logsigmoid"},
    {"Hardtanh(min_val=-1.0, max_val=1.0, inplace=False)", "hardtanh"},
    {"Hardsigmoid(inplace=False)", "hardsigmoid"},
    {"Hardswish(inplace=False)", "hardswish"},
    {"Hardshrink(lambd=0.5)", "hardshrink"},
    {"Softshrink(lambd=0.5)", "softshrink"},
    {"Tanhshrink()", "tanhshrink"},
    {"Softplus(beta=1.0, threshold=20.0)", "softplus"},
    {"Softsign()", "softsign"},
    {"Threshold(threshold, value, inplace=False)", "threshold"},
    {"GLU(dim=-1)", "glu"},
    {"Softmax(dim=None)", "softmax"},
    {"LogSoftmax(dim=None)", "log_softmax"},
    {"Softmin(dim=None)", "softmin"},

    {"MaxPool1d(kernel_size, stride=None, padding=0, dilation=1, return_indices=False, ceil_mode=False)",
     "max_pool1d"},
    {"MaxPool2d(kernel_size, stride=None, padding=0, dilation=1, return_indices=False, ceil_mode=False)",
     "max_pool2d"},
    {"MaxPool3d(kernel_size, stride=None, padding=0, dilation=1, return_indices=False, ceil_mode=False)",
     "max_pool3d"},
    {"AvgPool1d(kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True)", "avg_pool1d"},
    {"AvgPool2d(kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, "
     "divisor_override=None)",
     "avg_pool2d"},
    {"AvgPool3d(kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, "
     "divisor_override=None)",
     "avg_pool3d"},
    {"AdaptiveMaxPool1d(output_size, return_indices=False)", "adaptive_max_pool1d"},
    {"AdaptiveMaxPool2d(output_size, return_indices=False)", "adaptive_max_pool2d"},
    {"AdaptiveMaxPool3d(output_size, return_indices=False)", "adaptive_max_pool3d"},
    {"AdaptiveAvgPool1d(output_size)", "adaptive_avg_pool1d"},
    {"AdaptiveAvgPool2d(output_size)", "adaptive_avg_pool2d"},
    {"AdaptiveAvgPool3d(output_size)", "adaptive_avg_pool3d"},
    {"LPPool1d(norm_type, kernel_size, stride=None, ceil_mode=False)", "lp_pool1d"},
    {"LPPool2d(norm_type, kernel_size, stride=None, ceil_mode=False)", "lp_pool2d"},
    {"LocalResponseNorm(size, alpha=0.0001, beta=0.75, k=1.0)", "local_response_norm"},

    {"Flatten(start_dim=1, end_dim=-1)", "flatten"},
    {"Upsample(size=None, scale_factor=None, mode='nearest', align_corners=None, "
     "recompute_scale_factor=None)",
     "interpolate"},
    {"UpsamplingNearest2d(size=None, scale_factor=None)", "interpolate"},
    {"PixelShuffle(upscale_factor)", "pixel_shuffle"},
    {"PixelUnshuffle(downscale_factor)", "pixel_unshuffle"},
    {"ChannelShuffle(groups)", "channel_shuffle"},
    {"Unfold(kernel_size, dilation=1, padding=0, stride=1)", "unfold"},
    {"Fold(output_size, kernel_size, dilation=1, padding=0, stride=1)", "fold"},
};

constexpr Row kDropouts[] = {
    {"Dropout(p=0.5, inplace=False)", "dropout"},
    {"Dropout1d(p=0.5, inplace=False)", "dropout1d"},
    {"Dropout2d(p=0.5, inplace=False)", "dropout2d"},
    {"Dropout3d(p=0.5, inplace=False)", "dropout3d"},
    {"AlphaDropout(p=0.5, inplace=False)", "alpha_dropout"},
    {"FeatureAlphaDropout(p=0.5, inplace=False)", "feature_alpha_dropout"},
};

constexpr Row kLosses[] = {
    {"CrossEntropyLoss(weight=None, size_average=None, ignore_index=-100, reduce=None, reduction='mean', "
     "label_smoothing=0.0)",
     "cross_entropy"},
    {"NLLLoss(weight=None, size_average=None, ignore_index=-100, reduce=None, reduction='mean')", "nll_loss"},
    {"NLLLoss2d(weight=None, size_average=None, ignore_index=-100, reduce=None, reduction='mean')",
     "nll_loss"},
    {"MSELoss(size_average=None, reduce=None, reduction='mean')", "mse_loss"},
    {"L1Loss(size_average=None, reduce=None, reduction='mean')", "l1_loss"},
    {"SmoothL1Loss(size_average=None, reduce=None, reduction='mean', beta=1.0)", "smooth_l1_loss"},
    {"HuberLoss(reduction='mean', delta=1.0)", "huber_loss"},
    {"BCELoss(weight=None, size_average=None, reduce=None, reduction='mean')", "binary_cross_entropy"},
    {"BCEWithLogitsLoss(weight=None, size_average=None, reduce=None, reduction='mean', pos_weight=None)",
     "binary_cross_entropy_with_logits"},
    {"KLDivLoss(size_average=None, reduce=None, reduction='mean', log_target=False)", "kl_div"},
    {"PoissonNLLLoss(log_input=True, full=False, size_average=None, eps=1e-08, reduce=None, "
     "reduction='mean')",
     "poisson_nll_loss"},
    {"HingeEmbeddingLoss(margin=1.0, size_average=None, reduce=None, reduction='mean')",
     "hinge_embedding_loss"},
    {"SoftMarginLoss(size_average=None, reduce=None, reduction='mean')", "soft_margin_loss"},
    {"MultiLabelSoftMarginLoss(weight=None, size_average=None, reduce=None, reduction='mean')",
     "multilabel_soft_margin_loss"},
    {"MultiMarginLoss(p=1, margin=1.0, weight=None, size_average=None, reduce=None, reduction='mean')",
     "multi_margin_loss"},
};

struct RowWithInputs {
  std::string_view constructor, op, inputs;
};

constexpr RowWithInputs kOfSeveralInputs[] = {
    {"CosineSimilarity(dim=1, eps=1e-08)", "cosine_similarity", "forward(x1, x2)"},
    {"PairwiseDistance(p=2.0, eps=1e-06, keepdim=False)", "pairwise_distance", "forward(x1, x2)"},
    {"GaussianNLLLoss(*, full=False, eps=1e-06, reduction='mean')", "gaussian_nll_loss",
     "forward(input, target, var)"},
    {"CTCLoss(blank=0, reduction='mean', zero_infinity=False)", "ctc_loss",
     "forward(log_probs, targets, input_lengths, target_lengths)"},
    {"MarginRankingLoss(margin=0.0, size_average=None, reduce=None, reduction='mean')", "margin_ranking_loss",
     "forward(input1, input2, target)"},
    {"CosineEmbeddingLoss(margin=0.0, size_average=None, reduce=None, reduction='mean')",
     "cosine_embedding_loss", "forward(input1, input2, target)"},
    {"TripletMarginLoss(margin=1.0, p=2.0, eps=1e-06, swap=False, size_average=None, reduce=None, "
     "reduction='mean')",
     "triplet_margin_loss", "forward(anchor, positive, negative)"},
    {"TripletMarginWithDistanceLoss(*, distance_function=None, margin=1.0, swap=False, reduction='mean')",
     "triplet_margin_with_distance_loss", "forward(anchor, positive, negative)"},
};

void register_loss_weights(Layer& loss) {
  for (const Symbol name : {"weight"_name, "pos_weight"_name}) {
    const Value* weights = loss.find(name);
    if (weights != nullptr && !weights->is_none()) loss.add(name, weights->tensor(), Module::Role::Buffer);
  }
}

/// The class's name gives the mode and the number of axes.
void build_padding(Layer& layer) {
  const std::string name = layer.type_name();
  const int rank = name[name.size() - 2] - '0';
  layer.set("padding", ops::per_axis(to_dims(layer["padding"]), 2 * rank, "padding"));
  if (name.starts_with("Reflection")) layer.set("mode", "reflect");
  if (name.starts_with("Replication")) layer.set("mode", "replicate");
  if (name.starts_with("Circular")) layer.set("mode", "circular");
}

void add_padding_layers(Namespace& nn) {
  const Native forward("forward(self, input)", [](Layer& self, const Value& input) {
    return self.call_op({{input, self["padding"_name]}});
  });
  for (const std::string_view constructor :
       {"ZeroPad1d(padding)", "ZeroPad2d(padding)", "ZeroPad3d(padding)", "ConstantPad1d(padding, value)",
        "ConstantPad2d(padding, value)", "ConstantPad3d(padding, value)", "ReflectionPad1d(padding)",
        "ReflectionPad2d(padding)", "ReflectionPad3d(padding)", "ReplicationPad1d(padding)",
        "ReplicationPad2d(padding)", "ReplicationPad3d(padding)", "CircularPad1d(padding)",
        "CircularPad2d(padding)", "CircularPad3d(padding)"}) {
    add_layer(nn, {.constructor = constructor, .op = "pad", .build = build_padding, .forward = forward});
  }
}

/// Those whose members are not named as their op's parameters are.
void add_irregular_layers(Namespace& nn) {
  add_layer(nn, {.constructor = "Identity(*args, **kwargs)",
                 .forward = Native("forward(self, input)",
                                   [](Layer& /*self*/, const Value& input) { return input; })});
  add_layer(nn, {.constructor = "Unflatten(dim, unflattened_size)",
                 .op = "unflatten",
                 .forward = Native("forward(self, input)", [](Layer& self, const Value& input) {
                   return self.call_op({{input, self["dim"_name], self["unflattened_size"_name]}});
                 })});
  add_layer(
      nn, {.constructor = "Softmax2d()", .op = "softmax", .build = [](Layer& self) { self.set("dim", -3); }});
  add_layer(nn, {.constructor = "UpsamplingBilinear2d(size=None, scale_factor=None)",
                 .op = "interpolate",
                 .build = [](Layer& self) {
                   self.set("mode", "bilinear");
                   self.set("align_corners", true);
                 }});
  const Native unpool("forward(self, input, indices, output_size=None)",
                      [](Layer& self, const Value& input, const Value& indices, const Value& output_size) {
                        return self.call_op({{input, indices}, {{"output_size"_name, output_size}}});
                      });
  add_layer(nn, {.constructor = "MaxUnpool1d(kernel_size, stride=None, padding=0)",
                 .op = "max_unpool1d",
                 .forward = unpool});
  add_layer(nn, {.constructor = "MaxUnpool2d(kernel_size, stride=None, padding=0)",
                 .op = "max_unpool2d",
                 .forward = unpool});
}

}  // namespace

void add_functional_layers(Namespace& nn) {
  for (const auto& [constructor, op] : kOfOneInput) add_layer(nn, {constructor, op});
  for (const auto& [constructor, op] : kDropouts) {
    add_layer(nn, {.constructor = constructor,
                   .op = op,
                   .build = [](Layer& self) { ops::check_dropout(self["p"].number()); },
                   .base = "_DropoutNd"});
  }
  for (const auto& [constructor, op] : kLosses) {
    add_layer(nn, {.constructor = constructor,
                   .op = op,
                   .build = register_loss_weights,
                   .inputs = Signature("forward(input, target)")});
  }
  for (const auto& [constructor, op, inputs] : kOfSeveralInputs) {
    add_layer(nn, {.constructor = constructor, .op = op, .inputs = Signature(inputs)});
  }
  add_padding_layers(nn);
  add_irregular_layers(nn);
}

}  // namespace culprit::engine
