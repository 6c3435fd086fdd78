#include "probes/hosts/engine/gpu/self_test.h"

#include <fmt/core.h>

#include <cmath>

#include "engine/lang/examples.h"
#include "engine/ops/op.h"
#include "kernels/portable/staging.h"
#include "probes/hosts/engine/gpu/probed_backend.h"

namespace culprit::probes {
namespace {

using engine::ops::ExampleOutcome;
using engine::ops::Sample;
using kernels::DType;

/// Relative to the largest value of a result. Sums run in another order, but TF32 would not pass for float32.
double tolerance_for(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 1e-2;
    case DType::BFloat16: return 5e-2;
    case DType::Float64: return 1e-10;
    default: return 5e-5;
  }
}

std::optional<std::string> difference(const Sample& got, const Sample& wanted, DType computed_in) {
  if (got.shape != wanted.shape || got.dtype != wanted.dtype) return "has another shape or dtype";
  double largest = 1;
  for (const double value : wanted.values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const double allowed =
      is_floating(got.dtype) ? tolerance_for(std::min(got.dtype, computed_in)) * largest : 0;
  for (std::size_t i = 0; i < got.values.size(); ++i) {
    const double a = got.values[i], b = wanted.values[i];
    if (a == b || std::abs(a - b) <= allowed || (std::isnan(a) && std::isnan(b))) continue;
    return fmt::format("has {:.8g} at element {}, not {:.8g} within {:.2g}", a, i, b, allowed);
  }
  return std::nullopt;
}

std::optional<std::string> difference(const ExampleOutcome& got, const ExampleOutcome& wanted, DType dtype) {
  if (got.results.size() != wanted.results.size()) return "another number of results";
  for (std::size_t i = 0; i < got.results.size(); ++i) {
    if (const auto how = difference(got.results[i], wanted.results[i], dtype)) {
      return fmt::format("result {} {}", i, *how);
    }
  }
  for (std::size_t i = 0; i < got.gradients.size(); ++i) {
    if (const auto how = difference(got.gradients[i], wanted.gradients.at(i), dtype)) {
      return fmt::format("the gradient of {} {}", got.gradients[i].name, *how);
    }
  }
  return std::nullopt;
}

constexpr std::string_view kPlainConvolution = "F.conv2d(x_2x8x9x9, w_16x8x3x3, b_16, padding=1)";

/// Long enough to be taken in bands, which must equal the whole.
constexpr std::string_view kCausalAttention =
    "heads = [x_1x2x520x8, y_1x2x520x8, z_1x2x520x8]; banded = F.scaled_dot_product_attention(*heads, "
    "is_causal=True); "
    "gap = banded - F.scaled_dot_product_attention(*heads, torch.ones(520, 520).tril() > 0); "
    "gaps = [gap, *torch.autograd.grad((gap * c_520x8).sum(), heads, retain_graph=True)]; "
    "assert all([part.abs().max() < 1e-4 for part in gaps]); banded";

/// Enough for a GPU to replay them as graphs.
constexpr std::string_view kManySteps =
    "net = nn.ModuleList([nn.Conv1d(4, 8, 3), nn.Linear(8, 8), nn.LSTM(8, 8)]); opt = "
    "optim.SGD(net.parameters(), lr=0.01); "
    "[(opt.zero_grad(), net[2](net[1](F.dropout(net[0](c_3x4x10))))[0].mean().backward(), opt.step(), "
    "net[0].bias.sum().item()) for _ in range(12)]; (net[0].weight.grad * 1000, net[2].weight_hh_l0.grad * "
    "1000)";

// Two steps on a layer, so that the second one reads the optimizer's state.
#define CULPRIT_TWO_STEPS(optimizer, options)                                          \
  "net = nn.Linear(4, 3); opt = optim." #optimizer "(net.parameters(), lr=0.1" options \
  "); "                                                                                \
  "net(c).square().sum().backward(); opt.step(); net(d).square().sum().backward(); opt.step(); net(x)"

}  // namespace

std::vector<KernelFamily> core_families() {
  const std::vector<std::string_view> products = {
      "F.linear(x_33x70, w_20x70, b_20)", "x_2x5x3x8.transpose(1, 2) @ y_2x5x3x8.permute(0, 2, 3, 1)",
      "F.scaled_dot_product_attention(x_2x8x3x8.transpose(1, 2), y_2x3x8x8, z_2x3x8x8, is_causal=True)",
      kPlainConvolution};
  return {
      {"elementwise",
       {"(x_70x40 * y_40 + p_70x1.log()).tanh()", "torch.where(m, x, torch.arange(4.0)).t().contiguous()",
        "(x.log().relu(), k // n)"}},
      {"reductions",
       {"(x_9000.sum(), x_300x70.mean(0), x_300x70.amax(1))", "x_5x40.max(1)", "x_5x40.cumsum(1)"}},
      {"sorting",
       {"x_3x700.sort(1, True)", "k_2000.sort(stable=True)", "m_9x9.nonzero()",
        "torch.searchsorted(c_9.sort()[0], d_5)"}},
      {"indexing",
       {"F.embedding(i_40, w_3x70)", "F.embedding_bag(i, w_4x2, padding_idx=1)", "x.gather(1, i)"}},
      {"random numbers",
       {"(torch.rand(99), torch.randn(99), torch.randint(0, 9, (99,)))", "F.dropout(x_40x40, 0.3)"}},
      {"products and convolutions", products},
      {"the same in float16", products, DType::Float16},
      {"the same in bfloat16", products, DType::BFloat16},
      {"the same in float64", products, DType::Float64},
      {"other convolutions",
       {"F.conv1d(x_2x4x9, w_6x2x4, padding='same', groups=2)",
        "F.conv3d(x_1x2x5x5x5, w_3x2x2x2x2, stride=2)",
        "F.conv_transpose2d(x_2x3x4x4, w_3x5x3x3, b_5, 2, 1, 1)"}},
      {"pooling and resizing",
       {"F.max_pool2d(x_2x3x7x7, 3, 2, 1)", "F.avg_pool2d(x_2x3x7x7, 3, 2, 1)",
        "F.adaptive_avg_pool2d(x_2x3x7x7, 1)", "F.interpolate(x_1x2x4x4, scale_factor=2, mode='bilinear')",
        "F.grid_sample(x_2x2x3x4, y_2x2x3x2 * 0.75)"}},
      {"softmax and losses",
       {"(x_3x700.softmax(1), x.log_softmax(0))", "F.cross_entropy(x_9x40, i_9)",
        "F.ctc_loss(x_50x2x4.log_softmax(2), i_2x20 + 1, [50, 41], [20, 9])"}},
      {"attention", {kCausalAttention}},
      {"normalisation",
       {"net = nn.BatchNorm2d(3); (net(x_4x3x5x5), net.running_var, net.eval()(y_4x3x5x5))",
        "nn.BatchNorm2d(24)(F.max_pool2d(x_5x24x24x24, 2))", "F.layer_norm(x_5x700, (700,), w_700, b_700)",
        "F.group_norm(x_2x6x3x3, 2, w_6, b_6)"}},
      {"recurrent layers",
       {"net = nn.LSTM(4, 8, bidirectional=True); net(c_5x2x4)[0].sum().backward(); (net(x_5x2x4), "
        "net.weight_hh_l0_reverse.grad, net.bias_ih_l0.grad)",
        "nn.GRU(4, 8, 2, batch_first=True)(x_2x5x4, y_2x2x8)", "nn.RNN(4, 8, bias=False)(x_5x2x4)",
        "nn.RNN(4, 8, nonlinearity='relu')(x_5x2x4)"}},
      {"optimizers",
       {CULPRIT_TWO_STEPS(SGD, ", momentum=0.9"), CULPRIT_TWO_STEPS(AdamW, ""),
        CULPRIT_TWO_STEPS(RMSprop, ""), CULPRIT_TWO_STEPS(Adadelta, ""), CULPRIT_TWO_STEPS(Adagrad, "")}},
      {"steps that recur", {kManySteps}},
  };
}

KernelFamily all_ops_family() {
  KernelFamily family{"every op"};
  for (const engine::Op& op : engine::all_ops()) {
    family.examples.insert(family.examples.end(), op.examples.begin(), op.examples.end());
  }
  return family;
}

std::vector<std::string> compare_backends(const KernelFamily& family, kernels::Backend& tested,
                                          kernels::Backend& reference) {
  std::vector<std::string> failures;
  for (const std::string_view example : family.examples) {
    std::optional<std::string> failure;
    try {
      const std::vector<Sample> operands = engine::ops::example_operands(example, family.dtype);
      failure = difference(engine::ops::run_example(example, operands, tested),
                           engine::ops::run_example(example, operands, reference), family.dtype);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    if (failure) failures.push_back(fmt::format("{}: {}", example, *failure));
  }
  return failures;
}

std::optional<std::string> check_library_convolution(kernels::Backend& tested) {
  tested.take_fallbacks();
  try {
    engine::ops::run_example(kPlainConvolution,
                             engine::ops::example_operands(kPlainConvolution, DType::Float32), tested);
  } catch (const std::exception& error) {
    return error.what();
  }
  const std::vector<kernels::Fallback> fallbacks = tested.take_fallbacks();
  if (fallbacks.empty()) return std::nullopt;
  return describe(fallbacks.front());
}

std::optional<std::string> check_flags(kernels::Backend& tested) {
  constexpr std::int64_t kCount = 5000, kFirstBad = 1234;
  std::vector<float> values(kCount, 1);
  values[kFirstBad] = 7;
  values.back() = std::numeric_limits<float>::quiet_NaN();
  kernels::portable::Staging staging(tested);
  const kernels::Array all = staging.scratch(DType::Float32, {kCount});
  const kernels::Array good = narrowed(all, 0, 0, kFirstBad);
  tested.upload(all.data, values.data(), kCount * sizeof(float));
  tested.take_non_finite_flag();

  for (const kernels::Array& array : {all, good}) {
    const bool is_bad = array.numel() == kCount;
    tested.launch(kernels::ScanNonFinite{array});
    if (tested.take_non_finite_flag() != is_bad) return is_bad ? "a NaN was missed" : "a NaN was made up";
    tested.launch(kernels::CheckRange{array, 0, 1});
    const std::optional<kernels::RangeViolation> found = tested.take_range_violation();
    if (is_bad && !(found && found->index == kFirstBad && found->value == 7)) return "a bad index was missed";
    if (!is_bad && found) return "a good index was refused";
  }
  return std::nullopt;
}

}  // namespace culprit::probes
