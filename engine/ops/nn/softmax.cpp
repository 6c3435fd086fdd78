#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/gather.h"
#include "engine/ops/map.h"
#include "engine/ops/nn/activations.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/literals.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

Tensor normalize_scores(const Tensor& input, std::int64_t dim, bool log) {
  check_floating(input, log ? "log_softmax" : "softmax");
  const int axis = wrap_axis(dim, input.dim());
  if (input.dim() == 0) return squeeze(normalize_scores(unsqueeze(input, 0), 0, log), 0);

  Tensor result =
      input.is_contiguous() ? Tensor::empty_like(input) : Tensor::empty(input.shape(), input.dtype());
  launch(kernels::Softmax{.out = write(result), .in = read(input), .axis = axis, .log = log});
  if (Tape tape{input}) {
    tape.record(result, [axis, log, saved = tape.save(result)](Backward& back) {
      const Tensor out = back[saved], grad = Tensor::empty_like(out);
      launch(kernels::SoftmaxBackward{
          .grad_in = write(grad), .grad_out = read(back.grad()), .out = read(out), .axis = axis, .log = log});
      back.give(0, grad);
    });
  }
  return result;
}

template <bool kLog>
Tensor as_written(const Tensor& input, std::optional<std::int64_t> dim, std::optional<DType> dtype) {
  const int implicit_axis = input.dim() <= 1 || input.dim() == 3 ? 0 : 1;
  return normalize_scores(cast(input, dtype.value_or(input.dtype())), dim.value_or(implicit_axis), kLog);
}

Tensor gumbel_softmax(const Tensor& logits, const Value& temperature, bool hard, double /*eps*/,
                      std::int64_t dim) {
  const Tensor waits = random(Distribution::Exponential, logits.shape(), floating(logits.dtype()), 1);
  Tensor soft = softmax((logits - map(MapOp::Log, {waits})) / temperature, dim);
  if (!hard) return soft;
  const Tensor winners = "argmax"_op(soft, dim, true).tensor(), choice = full_like(soft, 0);
  scatter_values(ScatterOp::Assign, choice, wrap_axis(dim, soft.dim()), winners,
                 full_like(winners, 1, soft.dtype()));
  return choice - soft.detach() + soft;
}

}  // namespace

Tensor softmax(const Tensor& input, std::int64_t axis) { return normalize_scores(input, axis, false); }
Tensor log_softmax(const Tensor& input, std::int64_t axis) { return normalize_scores(input, axis, true); }

void declare_softmax(OpList& ops) {
  ops.insert(
      ops.end(),
      {
          {.function = {"softmax(input, dim|axis=None, dtype=None, ...)", as_written<false>},
           .spellings = kTorch | kFunctional | kMethod,
           .examples = {"F.softmax(x, dim=1)", "x_2x3x4.transpose(0, 2).softmax(1)", "F.softmax(x_2x3x4)",
                        "x_0d.softmax(0)"},
           .saves = "result",
           .autocast = Autocast::Float32},
          {.function = {"log_softmax(input, dim|axis=None, dtype=None, ...)", as_written<true>},
           .spellings = kTorch | kFunctional | kMethod,
           .examples = {"F.log_softmax(x, dim=-1)", "x_2x3x4.log_softmax(1)"},
           .saves = "result",
           .autocast = Autocast::Float32},
          {.function = {"softmin(input, dim=None, dtype=None, ...)",
                        [](const Tensor& input, std::optional<std::int64_t> dim, std::optional<DType> dtype) {
                          return as_written<false>(-input, dim, dtype);
                        }},
           .spellings = kFunctional,
           .examples = {"F.softmin(x, dim=0)"},
           .saves = "result",
           .autocast = Autocast::Float32},
          {.function = {"gumbel_softmax(logits, tau=1, hard=False, eps=1e-10, dim=-1)", gumbel_softmax},
           .spellings = kFunctional,
           .examples = {"F.gumbel_softmax(x, tau=0.5)", "F.gumbel_softmax(x, hard=True).sum(1)"},
           .saves = "result",
           .autocast = Autocast::Float32},
      });
}

}  // namespace culprit::engine::ops
