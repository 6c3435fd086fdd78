// Losses whose target names a class.
#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/gather.h"
#include "engine/ops/map.h"
#include "engine/ops/nn/activations.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/loss.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"
#include "engine/tensor/context.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

struct ClassLoss {
  Reduction reduction;
  std::int64_t ignored;
  double smoothing = 0;
  bool logits = false;

  kernels::ClassScores operands(const Tensor& scores, const Tensor& target, const Tensor& weight) const {
    return {read(scores), read(target), read(weight), ignored, smoothing, logits};
  }
};

[[noreturn]] void refuse_target(const std::string& message, std::string hint) {
  OpError error(message);
  error.hint = std::move(hint);
  throw std::move(error);
}

void check_class_weights(const Tensor& weight, std::int64_t classes) {
  if (!weight || weight.shape() == Dims{classes}) return;
  refuse(
      "weight tensor should be defined either for all {} classes or no classes but got weight tensor of "
      "shape: {}",
      classes, weight.shape());
}

/// For scores with a batch axis.
void check_class_targets(const Tensor& scores, const Tensor& target) {
  Dims expected = scores.shape();
  expected.erase(1);
  const std::int64_t given = target.dim() == 0 ? 0 : target.size(0);
  if (given != scores.size(0))
    refuse("Expected input batch_size ({}) to match target batch_size ({}).", scores.size(0), given);
  if (target.shape() != expected) {
    const bool extra_axis = target.dim() == scores.dim() && target.size(1) == 1;
    refuse_target(scores.dim() == 2
                      ? "0D or 1D target tensor expected, multi-target not supported"
                      : fmt::format("Expected target size {}, got {}", expected, target.shape()),
                  extra_axis ? "drop the target's axis of size 1 with .squeeze(1)" : "");
  }
  if (target.dtype() != DType::Int64 && (target.dtype() != DType::UInt8 || scores.dim() > 2)) {
    refuse_target(fmt::format("expected scalar type Long but found {}", scalar_name(target.dtype())),
                  "convert the target with .long()");
  }
}

Tensor batched_class_loss(const Tensor& scores, const Tensor& target, const Tensor& weight,
                          const ClassLoss& loss) {
  // As in PyTorch, cross-entropy saves log-probabilities of its own, so the caller may overwrite the scores.
  const Tensor log_probabilities = loss.logits ? Tensor::empty_like(scores) : scores;
  if (loss.logits)
    launch(kernels::Softmax{.out = write(log_probabilities), .in = read(scores), .axis = 1, .log = true});
  const bool reduces = loss.reduction != Reduction::None;
  const Tensor losses = Tensor::empty(target.shape(), reduces ? widened(scores.dtype()) : scores.dtype());
  const Tensor weights = loss.reduction == Reduction::Mean ? Tensor::empty_like(losses) : Tensor();
  kernels::CrossEntropy forward{write(losses), write(weights),
                                loss.operands(log_probabilities, target, weight)};
  forward.in.logits = false;
  launch(forward);

  const Tensor total_weight = weights ? sum(weights) : Tensor();
  Tensor result = !reduces  ? losses
                  : weights ? map(MapOp::Div, {sum(losses), total_weight}, {.dtype = scores.dtype()})
                            : cast(sum(losses), scores.dtype());
  if (Tape tape{scores}) {
    const Saved saved_scores = tape.save(log_probabilities), saved_target = tape.save(target);
    const Saved saved_weight = tape.save(weight), divisor = tape.save(total_weight);
    tape.record(result, [=](Backward& back) {
      const Tensor grad = Tensor::empty_like(back[saved_scores]);
      const Tensor shares = back[divisor] ? map(MapOp::Div, {back.grad(), back[divisor]}) : back.grad();
      launch(kernels::CrossEntropyBackward{
          write(grad), read(shares),
          loss.operands(back[saved_scores], back[saved_target], back[saved_weight])});
      back.give(0, grad);
    });
  }
  return result;
}

Tensor class_loss(const Tensor& input, const Tensor& target, const Tensor& weight, const ClassLoss& loss) {
  if (input.dim() == 0) refuse("Expected 1 or more dimensions (got 0)");
  check_floating(input, "nll_loss");
  const bool batched = input.dim() > 1;
  if (!batched && target.numel() != 1) {
    refuse("For 1D input, 1D target must have size 1, but got target size: {}", target.numel());
  }
  const Tensor scores = batched ? input : unsqueeze(input, 0),
               classes = batched ? target : reshape(target, {1});
  check_class_targets(scores, classes);
  check_class_weights(weight, scores.size(1));
  check_dtype(weight, input.dtype());
  if (weight && weight.requires_grad() && context().modes.grad) {
    refuse(
        "The function 'nll_loss_forward' is not differentiable with respect to argument 'weight'. This input "
        "cannot have requires_grad True.");
  }
  check_range(target, {Range::Kind::Class, 0, static_cast<double>(scores.size(1) - 1),
                       static_cast<double>(loss.ignored)});

  const Tensor result = batched_class_loss(scores, classes, weight, loss);
  return batched ? result : reshape(result, {});
}

Tensor probability_loss(const Tensor& input, Tensor target, const Tensor& weight, const ClassLoss& loss) {
  if (!target.is_floating()) {
    refuse("Expected floating point type for target with class probabilities, got {}",
           scalar_name(target.dtype()));
  }
  if (loss.ignored >= 0) refuse("ignore_index is not supported for floating point target");
  const int axis = input.dim() == 1 ? 0 : 1;
  const std::int64_t classes = input.size(axis);
  check_class_weights(weight, classes);
  if (loss.smoothing > 0) target = target * (1 - loss.smoothing) + loss.smoothing / classes;
  Tensor terms = log_softmax(input, axis) * target;
  if (weight) terms = terms * reshape(weight, with_size(Dims::filled(input.dim(), 1), axis, classes));
  return reduced(-sum(terms, {axis}), loss.reduction);
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                     const Value& size_average, std::int64_t ignored, const Value& reduce,
                     const std::string& reduction, double smoothing) {
  if (smoothing > 1) refuse("label_smoothing must be between 0.0 and 1.0. Got: {}", smoothing);
  const ClassLoss loss{reduction_of(reduction, size_average, reduce), ignored, std::max(smoothing, 0.0),
                       true};
  const bool probabilities = input.dim() > 0 && input.shape() == target.shape();
  return probabilities ? probability_loss(input, target, or_undefined(weight), loss)
                       : class_loss(input, target, or_undefined(weight), loss);
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                const Value& size_average, std::int64_t ignored, const Value& reduce,
                const std::string& reduction) {
  return class_loss(input, target, or_undefined(weight),
                    {reduction_of(reduction, size_average, reduce), ignored});
}

/// For each row, the mean power of how far the `chosen` score's lead over each other falls short of `margin`.
Tensor margin_losses(const Tensor& scores, const Tensor& chosen, bool squared, double margin) {
  const Tensor bars = gather_values(scores, 1, chosen, chosen.shape());
  map_into(bars, MapOp::Sub, {margin, bars});
  const Tensor shortfalls = map(MapOp::Add, {bars, scores});
  map_into(shortfalls, MapOp::Relu, {shortfalls});
  scatter_values(ScatterOp::Assign, shortfalls, 1, chosen, zeros(chosen.shape(), scores.dtype()));
  const auto classes = static_cast<double>(scores.size(1));
  Tensor losses = Fold(scores.shape(), {1}, false)
                      .reduce(squared ? ReduceOp::SumSquares : ReduceOp::Sum, shortfalls, {}, classes);
  if (Tape tape{scores}) {
    tape.save(scores);
    tape.record(
        losses, [squared, classes, index = tape.save(chosen), saved = tape.save(shortfalls)](Backward& back) {
          const Tensor shares = unsqueeze(back.grad(), 1) * ((squared ? 2 : 1) / classes);
          const Tensor grad =
              where(map(MapOp::Greater, {back[saved], 0}), squared ? back[saved] * shares : shares, 0);
          scatter_values(ScatterOp::Assign, grad, 1, back[index], -sum(grad, {1}, true));
          back.give(0, grad);
        });
  }
  return losses;
}

Tensor multi_margin_loss(const Tensor& input, const Tensor& target, std::int64_t power, double margin,
                         const OptionalTensor& weight, const Value& size_average, const Value& reduce,
                         const std::string& reduction) {
  if (power != 1 && power != 2) refuse("only p == 1 and p == 2 supported");
  if (input.dim() != 2)
    refuse("Expected a matrix with a batch axis, but got input of size {}", input.shape());
  check_floating(input, "multi_margin_loss");
  check_class_targets(input, target);
  check_class_weights(or_undefined(weight), input.size(1));
  check_range(target, {Range::Kind::Class, 0, static_cast<double>(input.size(1) - 1)});

  const Tensor classes = cast(target, DType::Int64);
  Tensor losses = margin_losses(input, along_axis(classes, 0, 2), power == 2, margin);
  if (weight) losses = also_saving(losses * gathered(*weight, 0, classes, classes.shape()), {*weight});
  return reduced(losses, reduction_of(reduction, size_average, reduce));
}

}  // namespace

Reduction reduction_of(const std::string& name, const Value& size_average, const Value& reduce) {
  if (!reduce.is_none() && !reduce.truth()) return Reduction::None;
  if (!size_average.is_none()) return size_average.truth() ? Reduction::Mean : Reduction::Sum;
  if (!reduce.is_none() || name == "mean") return Reduction::Mean;
  if (name == "sum") return Reduction::Sum;
  if (name != "none") refuse("{} is not a valid value for reduction", name);
  return Reduction::None;
}

Tensor reduced(const Tensor& losses, Reduction reduction) {
  return reduction == Reduction::None ? losses : reduction == Reduction::Mean ? mean(losses) : sum(losses);
}

void declare_class_losses(OpList& ops) {
  ops.insert(ops.end(),
             {
                 {.function = {"cross_entropy(input, target, weight=None, size_average=None, "
                               "ignore_index=-100, reduce=None, reduction='mean', label_smoothing=0.0)",
                               cross_entropy},
                  .spellings = kFunctional,
                  .examples = {"F.cross_entropy(x, i_3)",
                               "F.cross_entropy(x_2x3x2x2, i_2x2x2, c_3, label_smoothing=0.2)",
                               "F.cross_entropy(x_2x5x3.transpose(1, 2), i_2x5, reduction='none')",
                               "F.cross_entropy(x_4, i_0d, reduction='sum')",
                               "F.cross_entropy(x_6x3, i_6, c_3, ignore_index=1, label_smoothing=0.1)",
                               "F.cross_entropy(x, u, c_4, label_smoothing=0.1)"},
                  .saves = "target, weight",
                  .autocast = Autocast::Float32,
                  .drops_nan = "ignored samples, and the weights of absent classes, are not read"},
                 {.function = {"nll_loss(input, target, weight=None, size_average=None, ignore_index=-100, "
                               "reduce=None, reduction='mean')",
                               nll_loss},
                  .spellings = kFunctional,
                  .examples = {"F.nll_loss(x, i_3)", "F.nll_loss(x_2x3x4, i_2x4, c_3, ignore_index=0)",
                               "F.nll_loss(x, i_3, size_average=False)"},
                  .saves = "input, target, weight",
                  .autocast = Autocast::Float32,
                  .drops_nan = "only the target's score is read"},
                 {.function = {"multi_margin_loss(input, target, p=1, margin=1.0, weight=None, "
                               "size_average=None, reduce=None, reduction='mean')",
                               multi_margin_loss},
                  .spellings = kFunctional,
                  .examples = {"F.multi_margin_loss(x, i_3)",
                               "F.multi_margin_loss(x, i_3, 2, 0.5, c_4, reduction='none')"},
                  .saves = "input, target",
                  .autocast = Autocast::Float32,
                  .drops_nan = "the weights of absent classes are not read"},
             });
}

}  // namespace culprit::engine::ops
