#include "engine/ops/nn/activations.h"

#include "engine/autograd/reuse.h"
#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/map.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/shapes.h"
#include "engine/ops/unary.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"

namespace culprit::engine::ops {
namespace {

/// Records the gradient kernel `slope`, which reads `basis`: the op's input or its result.
Tensor with_slope(const Tensor& result, const Tensor& input, MapOp slope, const Tensor& basis,
                  const MapOptions& constants = {}) {
  if (Tape tape{input}) {
    tape.record(result, [slope, constants, saved = tape.save(basis)](Backward& back) {
      // Laid out like the forward's values, which is how the layer before wants it.
      const Tensor grad =
          can_replace(back.grad(), back[saved]) ? back.grad() : Tensor::empty_like(back[saved]);
      map_into(grad, slope, {back.grad(), back[saved]}, constants);
      back.give(0, grad);
    });
  }
  return result;
}

Tensor activate(std::string_view name, const Tensor& input, MapOp formula, MapOp slope,
                const MapOptions& constants = {}) {
  check_floating(input, name);
  return with_slope(map(formula, {input}, constants), input, slope, input, constants);
}

Tensor relu(const Tensor& input, bool /*inplace*/) {
  if (input.dtype() == DType::Bool) refuse("Boolean inputs not supported for relu");
  const Tensor result = map(MapOp::Relu, {input});
  return with_slope(result, input, MapOp::ReluBackward, result);
}

Tensor hardtanh(const Tensor& input, double low, double high, bool /*inplace*/) {
  if (low > high) refuse("min_val cannot be greater than max_val");
  return with_slope(map(MapOp::Clamp, {input, low, high}, {.dtype = input.dtype()}), input,
                    MapOp::HardtanhBackward, input, {.alpha = low, .beta = high});
}

Tensor elu(const Tensor& input, double alpha, double scale) {
  return activate("elu", input, MapOp::Elu, MapOp::EluBackward, {.alpha = alpha, .beta = scale});
}

Tensor celu(const Tensor& input, double alpha, bool /*inplace*/) {
  if (alpha == 0) refuse("ZeroDivisionError: alpha cannot be 0 for CELU");
  return also_saving(elu(input / alpha, 1, alpha), {input});
}

Tensor gelu(const Tensor& input, const std::string& approximate) {
  if (approximate == "none") return activate("gelu", input, MapOp::Gelu, MapOp::GeluBackward);
  if (approximate != "tanh") refuse("approximate argument must be either none or tanh.");
  return activate("gelu", input, MapOp::GeluTanh, MapOp::GeluTanhBackward);
}

Tensor prelu(const Tensor& input, const Tensor& weight) {
  check_floating(input, "prelu");
  check_dtype(weight, input.dtype());
  const std::int64_t channels = input.dim() > 1 ? input.size(1) : 1;
  if (weight.numel() != 1 && weight.numel() != channels) {
    refuse_misfit(
        "num_parameters", channels,
        fmt::format("Mismatch of parameter numbers and input channel size. Found parameter numbers = {} "
                    "and channel size = {}.",
                    weight.numel(), channels));
  }
  Dims shape = Dims::filled(input.dim(), 1);
  if (input.dim() > 1) shape[1] = weight.numel();
  const auto of_input = [](const Terms& t) { return map(MapOp::Prelu, {t.grad, t.a, t.c}); };
  const auto of_weight = [](const Terms& t) {
    return zero_where(map(MapOp::Greater, {t.a, 0}), t.grad) * t.a;
  };
  return pointwise(MapOp::Prelu, {input, input.detach(), reshape(weight, shape)},
                   {{kA | kC, of_input}, {}, {kA | kC, of_weight}});
}

Tensor glu(const Tensor& input, std::int64_t dim) {
  if (input.dim() == 0) refuse("glu does not support scalars because halving size must be even");
  const int axis = wrap_axis(dim, input.dim());
  if (input.size(axis) % 2 != 0) {
    refuse("Halving dimension must be even, but dimension {} is size {}", axis, input.size(axis));
  }
  const std::vector<Tensor> halves = chunk(input, 2, axis);
  return halves[0] * sigmoid(halves[1]);
}

Tensor threshold(const Tensor& input, double limit, const Value& value, bool /*inplace*/) {
  check_fits(value.number(), input.dtype());
  const auto of_input = [](const Terms& t) {
    return map(MapOp::Threshold, {t.grad, t.a, t.c}, {.alpha = 0});
  };
  return pointwise(MapOp::Threshold, {input, input.detach(), limit}, {{kA, of_input}, {}, {}},
                   {.alpha = value.number(), .dtype = input.dtype()});
}

Tensor hardshrink(const Tensor& input, double lambda) {
  check_floating(input, "hardshrink");
  const MapOptions constants{.alpha = lambda};
  return with_slope(map(MapOp::Hardshrink, {input, input}, constants), input, MapOp::Hardshrink, input,
                    constants);
}

Tensor softshrink(const Tensor& input, double lambda) {
  if (lambda < 0) refuse("lambda must be greater or equal to 0, but found to be {}.", lambda);
  return activate("softshrink", input, MapOp::Softshrink, MapOp::Hardshrink, {.alpha = lambda});
}

}  // namespace

Tensor log_sigmoid(const Tensor& input) {
  return activate("log_sigmoid", input, MapOp::LogSigmoid, MapOp::LogSigmoidBackward);
}

void declare_activations(OpList& ops) {
  constexpr double kSeluAlpha = 1.6732632423543772, kSeluScale = 1.0507009873554805;
  ops.insert(
      ops.end(),
      {
          {.function = {"relu(input, inplace=False)", relu},
           .spellings = kTorch | kFunctional | kMethod | kInPlace,
           .examples = {"F.relu(x)", "F.relu(x * 1, inplace=True)", "k.relu()"},
           .saves = "result"},
          {.function = {"hardtanh(input, min_val=-1.0, max_val=1.0, inplace=False)", hardtanh},
           .spellings = kFunctional | kInPlace,
           .examples = {"F.hardtanh(x)", "F.hardtanh(x * 1, -0.5, 0.75, inplace=True)"},
           .saves = "input"},
          {.function = {"relu6(input, inplace=False)",
                        [](const Tensor& input, bool inplace) { return hardtanh(input, 0, 6, inplace); }},
           .spellings = kFunctional,
           .examples = {"F.relu6(x * 5)"},
           .saves = "input"},
          {.function = {"leaky_relu(input, negative_slope=0.01, inplace=False)",
                        [](const Tensor& input, double slope, bool /*inplace*/) {
                          return activate("leaky_relu", input, MapOp::LeakyRelu, MapOp::LeakyReluBackward,
                                          {.alpha = slope});
                        }},
           .spellings = kFunctional | kInPlace,
           .examples = {"F.leaky_relu(x)", "F.leaky_relu(x * 1, 0.2, inplace=True)"},
           .saves = "input",
           .in_place_saves_result = true},
          {.function = {"elu(input, alpha=1.0, inplace=False)",
                        [](const Tensor& input, double alpha, bool /*inplace*/) {
                          return elu(input, alpha, 1);
                        }},
           .spellings = kFunctional | kInPlace,
           .examples = {"F.elu(x)", "F.elu(x * 1, 0.5, inplace=True)"},
           .saves = "input",
           .in_place_saves_result = true},
          {.function = {"selu(input, inplace=False)",
                        [](const Tensor& input, bool /*inplace*/) {
                          return elu(input, kSeluAlpha, kSeluScale);
                        }},
           .spellings = kTorch | kFunctional | kInPlace,
           .examples = {"F.selu(x)"},
           .saves = "input",
           .in_place_saves_result = true},
          {.function = {"celu(input, alpha=1.0, inplace=False)", celu},
           .spellings = kTorch | kFunctional | kInPlace,
           .examples = {"F.celu(x, 0.5)"},
           .saves = "input",
           .in_place_saves_result = true},
          {.function = {"gelu(input, approximate='none')", gelu},
           .spellings = kFunctional,
           .examples = {"F.gelu(x)", "F.gelu(x, approximate='tanh')"},
           .saves = "input"},
          {.function = {"silu(input, inplace=False)",
                        [](const Tensor& input, bool /*inplace*/) {
                          return activate("silu", input, MapOp::Silu, MapOp::SiluBackward);
                        }},
           .spellings = kFunctional,
           .examples = {"F.silu(x)", "F.silu(x * 1, inplace=True)"},
           .saves = "input"},
          {.function = {"mish(input, inplace=False)",
                        [](const Tensor& input, bool /*inplace*/) {
                          return activate("mish", input, MapOp::Mish, MapOp::MishBackward);
                        }},
           .spellings = kFunctional,
           .examples = {"F.mish(x)"},
           .saves = "input"},
          {.function = {"hardsigmoid(input, inplace=False)",
                        [](const Tensor& input, bool /*inplace*/) {
                          return activate("hardsigmoid", input, MapOp::Hardsigmoid,
                                          MapOp::HardsigmoidBackward);
                        }},
           .spellings = kFunctional,
           .examples = {"F.hardsigmoid(x * 3)"},
           .saves = "input"},
          {.function = {"hardswish(input, inplace=False)",
                        [](const Tensor& input, bool /*inplace*/) {
                          return activate("hardswish", input, MapOp::Hardswish, MapOp::HardswishBackward);
                        }},
           .spellings = kFunctional,
           .examples = {"F.hardswish(x * 3)"},
           .saves = "input"},
          {.function = {"softplus(input, beta=1.0, threshold=20.0)",
                        [](const Tensor& input, double beta, double limit) {
                          return activate("softplus", input, MapOp::Softplus, MapOp::SoftplusBackward,
                                          {.alpha = beta, .beta = limit});
                        }},
           .spellings = kFunctional,
           .examples = {"F.softplus(x)", "F.softplus(x, 2, 1.5)"},
           .saves = "input",
           .autocast = Autocast::Float32},
          {.function = {"logsigmoid(input)", log_sigmoid},
           .spellings = kFunctional,
           .examples = {"F.logsigmoid(x)"},
           .saves = "input"},
          {.function = {"prelu(input, weight)", prelu},
           .spellings = kTorch | kFunctional,
           .examples = {"F.prelu(x, w_1)", "F.prelu(x_2x3x4, w_3)"},
           .saves = "input, weight",
           .autocast = Autocast::Half,
           .drops_nan = "the weight is not used where the input is positive"},
          {.function = {"glu(input, dim=-1)", glu},
           .spellings = kFunctional,
           .examples = {"F.glu(x)", "F.glu(x_4x3, 0)"},
           .saves = "input"},
          {.function = {"threshold(input, threshold, value, inplace=False)", threshold},
           .spellings = kTorch | kFunctional | kInPlace,
           .examples = {"F.threshold(x, 0.5, -3.0)"},
           .saves = "input",
           .in_place_saves_result = true},
          {.function = {"hardshrink(input, lambd=0.5)", hardshrink},
           .spellings = kFunctional | kMethod,
           .examples = {"F.hardshrink(x)"},
           .saves = "input"},
          {.function = {"softshrink(input, lambd=0.5)", softshrink},
           .spellings = kFunctional,
           .examples = {"F.softshrink(x)"},
           .saves = "input"},
          {.function = {"tanhshrink(input)", [](const Tensor& input) { return input - tanh(input); }},
           .spellings = kFunctional,
           .examples = {"F.tanhshrink(x)"}},
          {.function = {"softsign(input)", [](const Tensor& input) { return input / (abs(input) + 1); }},
           .spellings = kFunctional,
           .examples = {"F.softsign(x)"},
           .saves = "input"},
      });
}

}  // namespace culprit::engine::ops
