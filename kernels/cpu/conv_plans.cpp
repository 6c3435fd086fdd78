#include "kernels/cpu/conv_plans.h"

#include <fmt/core.h>

#include <map>

#include "kernels/cpu/onednn.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::cpu {
namespace {

using dnnl::memory;
constexpr auto kFloat = memory::data_type::f32;

memory::dims dims_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

memory::desc image_layout(const Array& image) {
  constexpr memory::format_tag kTags[] = {memory::format_tag::nwc, memory::format_tag::nhwc,
                                          memory::format_tag::ndhwc};
  return {dims_of(image.shape), kFloat, kTags[image.rank() - 3]};
}

/// oneDNN gives the groups an axis of their own.
Array with_group_axis(Array weight, std::int64_t groups) {
  if (groups == 1) return weight;
  weight.shape[0] /= groups;
  weight.strides.insert(0, weight.shape[0] * weight.strides[0]);
  weight.shape.insert(0, groups);
  return weight;
}

/// A primitive, and the reordering between our weights and the blocked ones that it wants.
struct Plan {
  Plan(const dnnl::engine& engine, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry);

  dnnl::primitive primitive;
  dnnl::reorder reorder;
  memory in, out, weight, blocked_weight, bias;
};

Plan::Plan(const dnnl::engine& engine, ConvPass pass, const ConvArrays& arrays,
           const ConvGeometry& geometry) {
  const Array grouped = with_group_axis(arrays.weight, geometry.groups);
  const memory::desc source = image_layout(arrays.in), result = image_layout(arrays.out);
  const memory::desc any_weight(dims_of(grouped.shape), kFloat, memory::format_tag::any);
  const memory::desc vector =
      arrays.bias ? memory::desc({arrays.out.shape[1]}, kFloat, memory::format_tag::x) : memory::desc();
  const memory::dims stride = dims_of(geometry.stride), before = dims_of(geometry.padding);
  memory::dims gaps, after;
  for (int n = 0; n < geometry.stride.size(); ++n) {
    gaps.push_back(geometry.dilation[n] - 1);
    const auto reach = (arrays.out.shape[n + 2] - 1) * stride[n] +
                       (arrays.weight.shape[n + 2] - 1) * geometry.dilation[n] + 1;
    after.push_back(std::max<std::int64_t>(reach - arrays.in.shape[n + 2] - before[n], 0));
  }
  const auto direct = dnnl::algorithm::convolution_direct;
  const auto forward =
      describe<dnnl::convolution_forward>(engine)(dnnl::prop_kind::forward_training, direct, source,
                                                  any_weight, vector, result, stride, gaps, before, after);
  const auto unbound = [&](const memory::desc& layout) { return memory(layout, engine, nullptr); };
  if (pass == ConvPass::Forward) {
    primitive = dnnl::convolution_forward(forward);
    blocked_weight = unbound(forward.weights_desc());
  } else if (pass == ConvPass::BackwardData) {
    const auto backward = describe<dnnl::convolution_backward_data>(engine, forward)(
        direct, source, any_weight, result, stride, gaps, before, after);
    primitive = dnnl::convolution_backward_data(backward);
    blocked_weight = unbound(backward.weights_desc());
  } else {
    const auto backward = describe<dnnl::convolution_backward_weights>(engine, forward)(
        direct, source, any_weight, vector, result, stride, gaps, before, after);
    primitive = dnnl::convolution_backward_weights(backward);
    blocked_weight = unbound(backward.diff_weights_desc());
  }
  in = unbound(source);
  out = unbound(result);
  bias = unbound(vector);
  weight = unbound({dims_of(grouped.shape), kFloat, dims_of(grouped.strides)});
  reorder = pass == ConvPass::BackwardWeights ? dnnl::reorder(blocked_weight, weight)
                                              : dnnl::reorder(weight, blocked_weight);
}

std::vector<std::int64_t> key_of(ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry) {
  std::vector<std::int64_t> key{static_cast<int>(pass), arrays.bias ? 1 : 0, geometry.groups};
  for (const Dims* dims : {&arrays.in.shape, &arrays.out.shape, &arrays.weight.shape, &arrays.weight.strides,
                           &geometry.stride, &geometry.padding, &geometry.dilation}) {
    key.insert(key.end(), dims->begin(), dims->end());
  }
  return key;
}

}  // namespace

std::string onednn_version() {
  const dnnl::version_t* version = dnnl::version();
  return fmt::format("{}.{}.{}", version->major, version->minor, version->patch);
}

struct ConvPlans::Cache {
  static constexpr std::size_t kCapacity = 1024;

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  std::map<std::vector<std::int64_t>, Plan> plans;
};

ConvPlans::ConvPlans() = default;
ConvPlans::~ConvPlans() = default;

void ConvPlans::run(Backend& backend, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry) {
  if (!cache_) cache_ = std::make_unique<Cache>();
  if (cache_->plans.size() == Cache::kCapacity) cache_->plans.clear();
  Plan& plan =
      cache_->plans.try_emplace(key_of(pass, arrays, geometry), cache_->engine, pass, arrays, geometry)
          .first->second;

  portable::Staging staging(backend);
  plan.blocked_weight.set_data_handle(
      staging.scratch<float>(plan.blocked_weight.get_desc().get_size() / sizeof(float)));
  plan.weight.set_data_handle(arrays.weight.data);
  plan.in.set_data_handle(arrays.in.data);
  plan.out.set_data_handle(arrays.out.data);
  plan.bias.set_data_handle(arrays.bias.data);

  const bool for_weights = pass == ConvPass::BackwardWeights;
  std::unordered_map<int, memory> arguments{
      {pass == ConvPass::BackwardData ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, plan.in},
      {pass == ConvPass::Forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, plan.out},
      {for_weights ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, plan.blocked_weight}};
  if (arrays.bias) arguments.emplace(DNNL_ARG_BIAS, plan.bias);
  if (!for_weights) plan.reorder.execute(cache_->stream, plan.weight, plan.blocked_weight);
  plan.primitive.execute(cache_->stream, arguments);
  if (for_weights) plan.reorder.execute(cache_->stream, plan.blocked_weight, plan.weight);
  cache_->stream.wait();
}

}  // namespace culprit::kernels::cpu
