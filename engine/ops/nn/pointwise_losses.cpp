// Losses that compare each element with its own target.
#include <numbers>

#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/map.h"
#include "engine/ops/nn/activations.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/literals.h"
#include "engine/ops/nn/loss.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/unary.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"
#include "engine/tensor/context.h"

namespace culprit::engine::ops {
namespace {

Tensor difference(const Tensor& input, const Tensor& target) {
  const DType dtype = result_type({input, target});
  Tensor gaps = cast(input, dtype) - cast(target, dtype);
  check_floating(gaps, "loss");
  return gaps;
}

/// A mean divides by the weights' sum.
Tensor weighted(const Tensor& losses, const OptionalTensor& weight, Reduction reduction) {
  if (!weight) return reduced(losses, reduction);
  if (weight->shape() != losses.shape()) refuse("Weights and input must have the same size.");
  return reduction == Reduction::Mean ? sum(losses * *weight) / sum(*weight)
                                      : reduced(losses * *weight, reduction);
}

Tensor mse_loss(const Tensor& input, const Tensor& target, const Value& size_average, const Value& reduce,
                const std::string& reduction, const OptionalTensor& weight) {
  Tensor loss =
      weighted(square(difference(input, target)), weight, reduction_of(reduction, size_average, reduce));
  return weight ? loss : also_saving(loss, {input, target});
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const Value& size_average, const Value& reduce,
               const std::string& reduction, const OptionalTensor& weight) {
  return weighted(abs(input - target), weight, reduction_of(reduction, size_average, reduce));
}

/// Quadratic up to `delta`, and linear beyond.
Tensor huber_terms(const Tensor& input, const Tensor& target, double delta, double divisor) {
  const MapOptions constants{.alpha = delta, .beta = divisor, .dtype = result_type({input, target})};
  Tensor losses = map(MapOp::Huber, {input, target}, constants);
  check_floating(losses, "loss");
  if (Tape tape{input, target}) {
    tape.record(losses, [constants, x = tape.save(input), y = tape.save(target)](Backward& back) {
      if (back.needs(0)) back.give(0, map(MapOp::HuberBackward, {back.grad(), back[x], back[y]}, constants));
      if (back.needs(1)) back.give(1, map(MapOp::HuberBackward, {back.grad(), back[y], back[x]}, constants));
    });
  }
  return losses;
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const Value& size_average,
                      const Value& reduce, const std::string& reduction, double beta) {
  if (beta < 0) refuse("smooth_l1_loss does not support negative values for beta.");
  const Tensor losses = beta == 0 ? abs(input - target) : huber_terms(input, target, beta, beta);
  return reduced(losses, reduction_of(reduction, size_average, reduce));
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const std::string& reduction, double delta,
                  const OptionalTensor& weight) {
  if (delta <= 0) refuse("huber_loss does not support non-positive values for delta.");
  // Unlike the other losses, PyTorch's promotes in the forward only, and then fails in the backward.
  if (context().modes.grad && input.requires_grad() && input.dtype() != target.dtype()) {
    refuse("Found dtype {} but expected {}", target.dtype(), input.dtype());
  }
  const Tensor losses = huber_terms(input, target, delta, 1);
  return reduced(weight ? losses * *weight : losses, reduction_of(reduction));
}

void check_same_size(const Tensor& input, const Tensor& target) {
  if (input.shape() == target.shape()) return;
  OpError error(fmt::format("Target size (torch.Size({})) must be the same as input size (torch.Size({}))",
                            target.shape(), input.shape()));
  if (input.numel() == target.numel())
    error.hint = "give the target the input's shape, as with .view_as(input)";
  throw std::move(error);
}

[[noreturn]] void refuse_target_dtype(const Tensor& input, const Tensor& target) {
  OpError error(
      fmt::format("Found dtype {} but expected {}", scalar_name(target.dtype()), scalar_name(input.dtype())));
  error.hint = fmt::format("convert the target with .to(torch.{})", input.dtype());
  throw std::move(error);
}

Tensor rescaled(const Tensor& losses, const OptionalTensor& weight) {
  if (!weight) return losses;
  check_expands_to(weight->shape(), losses.shape());
  return cast(losses * *weight, losses.dtype());
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                            const Value& size_average, const Value& reduce, const std::string& reduction) {
  check_same_size(input, target);
  check_floating(input, "binary_cross_entropy");
  if (target.dtype() != input.dtype()) refuse_target_dtype(input, target);
  for (const Tensor& values : {input, target}) check_range(values, {Range::Kind::Probability, 0, 1});

  // PyTorch bounds the logarithms and the divisor, so that a certain and wrong answer stays finite.
  const auto logarithms = [](const Tensor& p) {
    return std::pair(map(MapOp::Maximum, {map(MapOp::Log, {p}), -100}),
                     map(MapOp::Maximum, {map(MapOp::Log1p, {map(MapOp::Neg, {p})}), -100}));
  };
  const auto [log_yes, log_no] = logarithms(input);
  const Tensor losses = (target.detach() - 1) * log_no - target.detach() * log_yes;
  if (Tape tape{input, target}) {
    const Saved saved_input = tape.save(input), saved_target = tape.save(target);
    tape.record(losses, [=](Backward& back) {
      const Tensor p = back[saved_input];
      if (back.needs(0)) back.give(0, back.grad() * (p - back[saved_target]) / clamp((1 - p) * p, 1e-12, {}));
      if (back.needs(1)) {
        const auto [yes, no] = logarithms(p);
        back.give(1, back.grad() * (no - yes));
      }
    });
  }
  return reduced(rescaled(losses, weight), reduction_of(reduction, size_average, reduce));
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const OptionalTensor& weight, const Value& size_average,
                                        const Value& reduce, const std::string& reduction,
                                        const OptionalTensor& positive_weight) {
  check_same_size(input, target);
  if (!target.is_floating()) refuse_target_dtype(input, target);
  Tensor log_yes = log_sigmoid(input);
  if (positive_weight) log_yes = rescaled(log_yes, (*positive_weight - 1) * target + 1);
  const Tensor losses = also_saving(cast((1 - target) * input - log_yes, target.dtype()),
                                    {target, or_undefined(positive_weight)});
  return reduced(rescaled(losses, weight), reduction_of(reduction, size_average, reduce));
}

Tensor kl_div(const Tensor& input, const Tensor& target, const Value& size_average, const Value& reduce,
              const std::string& reduction, bool log_target) {
  if (!input.is_floating() || !target.is_floating()) refuse("kl_div: Integral inputs not supported.");
  const Tensor losses =
      log_target ? exp(target) * (target - input) : "xlogy"_op(target, target).tensor() - target * input;
  if (reduction != "batchmean") return reduced(losses, reduction_of(reduction, size_average, reduce));
  return sum(losses) / (input.dim() > 0 ? input.size(0) : 1);
}

Tensor soft_margin_loss(const Tensor& input, const Tensor& target, const Value& size_average,
                        const Value& reduce, const std::string& reduction) {
  const Tensor losses = also_saving(log1p(exp(-input * target)), {input});
  return reduced(losses, reduction_of(reduction, size_average, reduce));
}

Tensor multilabel_soft_margin_loss(const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                                   const Value& size_average, const Value& reduce,
                                   const std::string& reduction) {
  const Tensor losses = -(target * log_sigmoid(input) + (1 - target) * log_sigmoid(-input));
  return reduced(mean(weight ? losses * *weight : losses, {-1}),
                 reduction_of(reduction, size_average, reduce));
}

Tensor hinge_embedding_loss(const Tensor& input, const Tensor& target, double margin,
                            const Value& size_average, const Value& reduce, const std::string& reduction) {
  const Tensor losses = where(map(MapOp::NotEqual, {target, 1}), clamp(margin - input, 0, {}), 0) +
                        where(map(MapOp::NotEqual, {target, -1}), input, 0);
  return reduced(losses, reduction_of(reduction, size_average, reduce));
}

Tensor margin_ranking_loss(const Tensor& first, const Tensor& second, const Tensor& target, double margin,
                           const Value& size_average, const Value& reduce, const std::string& reduction) {
  if (first.dim() != second.dim() || first.dim() != target.dim()) {
    refuse(
        "margin_ranking_loss : All input tensors should have same dimension but got sizes: input1: {}, "
        "input2: {}, target: {}",
        first.shape(), second.shape(), target.shape());
  }
  return reduced(clamp(-target * (first - second) + margin, 0, {}),
                 reduction_of(reduction, size_average, reduce));
}

Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, bool log_input, bool full,
                        const Value& size_average, double eps, const Value& reduce,
                        const std::string& reduction) {
  Tensor losses = log_input ? exp(input) - target * input : input - target * log(input + eps);
  if (full) {
    const Tensor stirling = target * log(target) - target + 0.5 * log(2 * std::numbers::pi * target);
    losses = losses + masked_fill(stirling, map(MapOp::LessEqual, {target, 1}), 0);
  }
  return reduced(losses, reduction_of(reduction, size_average, reduce));
}

Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const Value& given_variance, bool full,
                         double eps, const std::string& reduction) {
  Tensor variance =
      given_variance.is_tensor() ? given_variance.tensor() : full_like(input, given_variance.number());
  if (variance.dim() + 1 == input.dim()) variance = unsqueeze(variance, -1);
  if (variance.dim() != input.dim()) refuse("var is of incorrect size");
  if (variance.buffer().known && sum(map(MapOp::Less, {variance, 0})).item() > 0)
    refuse("var has negative entry/entries");
  // The floor changes the value but not the gradient.
  variance = variance + clamp(eps - variance.detach(), 0, {});
  const Tensor losses = 0.5 * (log(variance) + square(input - target) / variance);
  return reduced(full ? losses + 0.5 * std::log(2 * std::numbers::pi) : losses, reduction_of(reduction));
}

}  // namespace

void declare_pointwise_losses(OpList& ops) {
  const auto declare = [&](Native function, std::string_view saves,
                           std::vector<std::string_view> examples) -> Op& {
    return ops.emplace_back(Op{.function = std::move(function),
                               .spellings = kFunctional,
                               .examples = std::move(examples),
                               .saves = saves,
                               .autocast = Autocast::Float32});
  };
  declare(
      {"mse_loss(input, target, size_average=None, reduce=None, reduction='mean', weight=None)", mse_loss},
      "input, target",
      {"F.mse_loss(x, y)", "F.mse_loss(x_3x1, k_3, reduction='none')", "F.mse_loss(x, y, weight=c)"});
  declare({"l1_loss(input, target, size_average=None, reduce=None, reduction='mean', weight=None)", l1_loss},
          "", {"F.l1_loss(x, y)", "F.l1_loss(x, y, reduction='sum')"});
  declare({"smooth_l1_loss(input, target, size_average=None, reduce=None, reduction='mean', beta=1.0)",
           smooth_l1_loss},
          "input, target", {"F.smooth_l1_loss(x, y)", "F.smooth_l1_loss(x, y, beta=0.5, reduction='none')"});
  declare({"huber_loss(input, target, reduction='mean', delta=1.0, weight=None)", huber_loss},
          "input, target", {"F.huber_loss(x, y, delta=1.5)"});
  Op& bce = declare(
      {"binary_cross_entropy(input, target, weight=None, size_average=None, reduce=None, reduction='mean')",
       binary_cross_entropy},
      "input, target, weight",
      {"F.binary_cross_entropy(u, v)", "F.binary_cross_entropy(u, c, d_4, reduction='none')"});
  bce.autocast = Autocast::Refuse;
  bce.drops_nan = "a NaN sets off the kernel's assert";
  declare({"binary_cross_entropy_with_logits(input, target, weight=None, size_average=None, reduce=None, "
           "reduction='mean', pos_weight=None)",
           binary_cross_entropy_with_logits},
          "input, target, weight, pos_weight",
          {"F.binary_cross_entropy_with_logits(x, u)",
           "F.binary_cross_entropy_with_logits(x, c, d, pos_weight=d_4, reduction='sum')"});
  declare(
      {"kl_div(input, target, size_average=None, reduce=None, reduction='mean', log_target=False)", kl_div},
      "input, target", {"F.kl_div(x, u, reduction='batchmean')", "F.kl_div(x, y, log_target=True)"});
  declare(
      {"soft_margin_loss(input, target, size_average=None, reduce=None, reduction='mean')", soft_margin_loss},
      "input, target", {"F.soft_margin_loss(x, c)"});
  declare({"multilabel_soft_margin_loss(input, target, weight=None, size_average=None, reduce=None, "
           "reduction='mean')",
           multilabel_soft_margin_loss},
          "input, target", {"F.multilabel_soft_margin_loss(x, c, d_4)"});
  declare(
      {"hinge_embedding_loss(input, target, margin=1.0, size_average=None, reduce=None, reduction='mean')",
       hinge_embedding_loss},
      "", {"F.hinge_embedding_loss(x, k.sign())"});
  declare({"margin_ranking_loss(input1, input2, target, margin=0, size_average=None, reduce=None, "
           "reduction='mean')",
           margin_ranking_loss},
          "", {"F.margin_ranking_loss(x, y, k.sign(), 0.5)"});
  declare({"poisson_nll_loss(input, target, log_input=True, full=False, size_average=None, eps=1e-08, "
           "reduce=None, reduction='mean')",
           poisson_nll_loss},
          "input, target",
          {"F.poisson_nll_loss(x, p, full=True)", "F.poisson_nll_loss(p, q, log_input=False)"});
  declare(
      {"gaussian_nll_loss(input, target, var, full=False, eps=1e-06, reduction='mean')", gaussian_nll_loss},
      "", {"F.gaussian_nll_loss(x, y, p, full=True)", "F.gaussian_nll_loss(x, y, p_3)"});
}

}  // namespace culprit::engine::ops
