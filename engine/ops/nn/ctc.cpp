// Connectionist temporal classification.
#include <limits>

#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/gather.h"
#include "engine/ops/map.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/loss.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/reductions.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

struct Lengths {
  Tensor each;  ///< Int64 [batch].
  std::int64_t longest = 0, total = 0;
};

Lengths read_lengths(const Value& given, std::int64_t batch, std::string_view name) {
  const auto values = given.is_tensor() ? given.tensor().values() : from_value<std::vector<double>>(given);
  if (std::ssize(values) != batch) refuse("{} must be of size batch_size", name);
  Lengths lengths{Tensor::from_values(values, {batch}, DType::Int64)};
  for (const double value : values) {
    if (!(value >= 0 && value < 1e15))
      refuse("Expected {} to have value at least 0, but got value {}", name, value);
    lengths.longest = std::max(lengths.longest, static_cast<std::int64_t>(value));
    lengths.total += static_cast<std::int64_t>(value);
  }
  return lengths;
}

/// [batch, longest], with blanks for padding. `targets` holds the labels in rows, or end to end.
Tensor label_rows(const Tensor& targets, const Lengths& lengths, std::int64_t blank) {
  const bool fits = targets.dim() == 1 ? targets.size(0) == lengths.total
                                       : targets.dim() == 2 && targets.size(0) == lengths.each.size(0) &&
                                             targets.size(1) >= lengths.longest;
  if (!fits) {
    refuse("targets of size {} do not fit target_lengths, which add up to {} and reach {}", targets.shape(),
           lengths.total, lengths.longest);
  }
  const Tensor places = arange(lengths.longest), column = unsqueeze(lengths.each, 1);
  const Tensor padding = map(MapOp::GreaterEqual, {places, column});
  if (targets.dim() == 2) return masked_fill(narrow(targets, 1, 0, lengths.longest), padding, blank);
  const Tensor positions = masked_fill(cumsum(column, 0) - column + places, padding, 0);
  return masked_fill(view(index_select(targets, 0, flatten(positions)), positions.shape()), padding, blank);
}

Tensor sample_losses(const Tensor& log_probs, const Tensor& labels, const Tensor& steps, const Tensor& counts,
                     std::int64_t blank) {
  const auto sequences = [=](const Tensor& scores) {
    return kernels::CtcSequences{read(scores), read(labels), read(steps), read(counts), blank};
  };
  Tensor losses = Tensor::empty(steps.shape(), widened(log_probs.dtype()));
  launch(kernels::CtcLoss{write(losses), sequences(log_probs)});
  if (Tape tape{log_probs}) {
    tape.record(losses, [sequences, scores = tape.save(log_probs)](Backward& back) {
      const Tensor grad = Tensor::empty(back.input_shape(0), back.input_dtype(0));
      launch(kernels::CtcLossBackward{write(grad), read(back.grad()), sequences(back[scores])});
      back.give(0, grad);
    });
  }
  return losses;
}

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Value& input_lengths,
                const Value& target_lengths, std::int64_t blank, const std::string& reduction,
                bool zero_infinity) {
  if (log_probs.dim() == 2) unsupported("ctc_loss without a batch axis");
  if (log_probs.dim() != 3)
    refuse("Expected log_probs of size [steps, batch, classes], but got {}", log_probs.shape());
  check_floating(log_probs, "ctc_loss");
  if (blank < 0 || blank >= log_probs.size(2)) refuse("blank must be in label range");
  const Lengths steps = read_lengths(input_lengths, log_probs.size(1), "input_lengths");
  const Lengths counts = read_lengths(target_lengths, log_probs.size(1), "target_lengths");
  if (steps.longest > log_probs.size(0)) {
    refuse("Expected input_lengths to have value at most {}, but got value {}", log_probs.size(0),
           steps.longest);
  }
  const Tensor labels = label_rows(cast(targets, DType::Int64), counts, blank);
  check_range(labels, {Range::Kind::Class, 0, static_cast<double>(log_probs.size(2) - 1)});

  Tensor losses = also_saving(sample_losses(log_probs, labels, steps.each, counts.each, blank), {targets});
  losses = zero_infinity
               ? masked_fill(losses, map(MapOp::Equal, {losses, std::numeric_limits<double>::infinity()}), 0)
               : also_saving(losses, {losses});
  const Reduction how = reduction_of(reduction);
  const Tensor result = reduced(how == Reduction::Mean ? losses / clamp(counts.each, 1, {}) : losses, how);
  return cast(result, log_probs.dtype());
}

}  // namespace

void declare_ctc(OpList& ops) {
  ops.push_back({.function = {"ctc_loss(log_probs, targets, input_lengths, target_lengths, blank=0, "
                              "reduction='mean', zero_infinity=False)",
                              ctc_loss},
                 .spellings = kFunctional,
                 .examples = {"F.ctc_loss(x_5x2x4.log_softmax(2), i_2x3 + 1, [5, 4], [3, 1])",
                              "F.ctc_loss(x_3x3x3.log_softmax(2), torch.tensor([0, 1, 1, 1]), (3, 2, 3), (2, "
                              "2, 0), 2, 'sum', True)"},
                 .saves = "log_probs, targets",
                 .autocast = Autocast::Float32,
                 .drops_nan = "steps past a sample's length, and classes that it lacks, are not read"});
}

}  // namespace culprit::engine::ops
