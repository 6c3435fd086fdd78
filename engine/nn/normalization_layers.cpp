#include "engine/nn/init.h"
#include "engine/nn/layer.h"
#include "engine/ops/views.h"
#include "engine/tensor/errors.h"

namespace culprit::engine {
namespace {

void add_scale_and_shift(Layer& layer, const Dims& shape, bool affine) {
  layer.add_parameter("weight", shape, affine);
  if (const Value* bias = layer.find("bias")) layer.add_parameter("bias", shape, affine && bias->truth());
}

void reset_scale_and_shift(Layer& layer) {
  init::constant(layer["weight"], 1);
  if (const Value* bias = layer.find("bias")) init::constant(*bias, 0);
}

void build_with_statistics(Layer& layer) {
  const Dims channels{layer.size("num_features")};
  add_scale_and_shift(layer, channels, layer["affine"].truth());
  const auto add_statistic = [&](Symbol name, const Dims& shape, DType dtype) {
    layer.add(name, layer["track_running_stats"].truth() ? Tensor::empty(shape, dtype) : Tensor(),
              Module::Role::Buffer);
  };
  add_statistic("running_mean", channels, DType::Float32);
  add_statistic("running_var", channels, DType::Float32);
  add_statistic("num_batches_tracked", {}, DType::Int64);
}

void reset_statistics(Layer& layer) {
  init::constant(layer["running_mean"], 0);
  init::constant(layer["running_var"], 1);
  init::constant(layer["num_batches_tracked"], 0);
}

void reset_with_statistics(Layer& layer) {
  reset_statistics(layer);
  reset_scale_and_shift(layer);
}

void check_rank(const Tensor& input, int least, int most) {
  if (input.dim() >= least && input.dim() <= most) return;
  if (least == most) refuse("expected {}D input (got {}D input)", least, input.dim());
  refuse("expected {}D {} {}D input (got {}D input)", least, most == least + 1 ? "or" : "to", most,
         input.dim());
}

template <int kLeastRank, int kMostRank>
Value normalize_batch(Layer& layer, const Tensor& input) {
  check_rank(input, kLeastRank, kMostRank);
  const bool tracks = layer["track_running_stats"_name].truth();
  const Value &batches = layer["num_batches_tracked"_name], &given_momentum = layer["momentum"_name];
  double momentum = given_momentum.is_none() ? 0 : given_momentum.number();
  if (layer.training && tracks && !batches.is_none()) {
    "add"_op.call_in_place({{batches, 1}});
    if (given_momentum.is_none()) momentum = 1 / batches.number();
  }
  const bool reads_statistics = tracks || !layer.training;
  const Value mean = reads_statistics ? layer["running_mean"_name] : Value();
  const Value variance = reads_statistics ? layer["running_var"_name] : Value();
  return "batch_norm"_op(input, mean, variance, layer["weight"_name], layer["bias"_name],
                         layer.training || (mean.is_none() && variance.is_none()), momentum,
                         layer["eps"_name]);
}

template <int kRank>
Value normalize_instances(Layer& layer, const Tensor& input) {
  check_rank(input, kRank + 1, kRank + 2);
  if (input.dim() == kRank + 1)
    return ops::squeeze(normalize_instances<kRank>(layer, ops::unsqueeze(input, 0)).tensor(), 0);
  const Value& momentum = layer["momentum"_name];
  return "instance_norm"_op(input, layer["running_mean"_name], layer["running_var"_name],
                            layer["weight"_name], layer["bias"_name],
                            layer.training || !layer["track_running_stats"_name].truth(),
                            momentum.is_none() ? 0.0 : momentum, layer["eps"_name]);
}

void build_group_norm(Layer& layer) {
  const std::int64_t groups = layer.size("num_groups"), channels = layer.size("num_channels");
  if (groups == 0 || channels % groups != 0)
    refuse("num_channels ({}) must be divisible by num_groups ({})", channels, groups);
  add_scale_and_shift(layer, {channels}, layer["affine"].truth());
}

void build_layer_norm(Layer& layer) {
  const Dims shape = to_dims(layer["normalized_shape"]);
  layer.set("normalized_shape", shape);
  add_scale_and_shift(layer, shape, layer["elementwise_affine"].truth());
}

}  // namespace

void add_normalization_layers(Namespace& nn) {
  std::string_view base = "_BatchNorm";
  const auto add = [&](std::string_view constructor,
                       Value (*forward)(Layer&, const Tensor&)) -> NativeClass& {
    return add_layer(nn, {.constructor = constructor,
                          .build = build_with_statistics,
                          .reset = reset_with_statistics,
                          .forward = Native("forward(self, input)", forward),
                          .base = base,
                          .methods = {{"reset_running_stats(self)", reset_statistics}}});
  };
  add("BatchNorm1d(num_features, eps=1e-05, momentum=0.1, affine=True, track_running_stats=True, "
      "device=None, dtype=None, *, bias=True)",
      normalize_batch<2, 3>);
  add("BatchNorm2d(num_features, eps=1e-05, momentum=0.1, affine=True, track_running_stats=True, "
      "device=None, dtype=None, *, bias=True)",
      normalize_batch<4, 4>);
  add("BatchNorm3d(num_features, eps=1e-05, momentum=0.1, affine=True, track_running_stats=True, "
      "device=None, dtype=None, *, bias=True)",
      normalize_batch<5, 5>);
  // With one rank there is nothing to synchronise, so it is plain batch norm.
  add("SyncBatchNorm(num_features, eps=1e-05, momentum=0.1, affine=True, track_running_stats=True, "
      "process_group=None, device=None, dtype=None, *, bias=True)",
      normalize_batch<2, kernels::kMaxRank>)
      .statics.emplace_back("convert_sync_batchnorm(module, process_group=None)",
                            [](const Value& module, const Value& /*group*/) { return module; });
  base = "_InstanceNorm";
  add("InstanceNorm1d(num_features, eps=1e-05, momentum=0.1, affine=False, track_running_stats=False, "
      "device=None, dtype=None, *, bias=True)",
      normalize_instances<1>);
  add("InstanceNorm2d(num_features, eps=1e-05, momentum=0.1, affine=False, track_running_stats=False, "
      "device=None, dtype=None, *, bias=True)",
      normalize_instances<2>);
  add("InstanceNorm3d(num_features, eps=1e-05, momentum=0.1, affine=False, track_running_stats=False, "
      "device=None, dtype=None, *, bias=True)",
      normalize_instances<3>);

  add_layer(
      nn,
      {"GroupNorm(num_groups, num_channels, eps=1e-05, affine=True, device=None, dtype=None, *, bias=True)",
       "group_norm", build_group_norm, reset_scale_and_shift});
  add_layer(
      nn,
      {"LayerNorm(normalized_shape, eps=1e-05, elementwise_affine=True, bias=True, device=None, dtype=None)",
       "layer_norm", build_layer_norm, reset_scale_and_shift});
  add_layer(nn, {"RMSNorm(normalized_shape, eps=None, elementwise_affine=True, device=None, dtype=None)",
                 "rms_norm", build_layer_norm, reset_scale_and_shift});
}

}  // namespace culprit::engine
