// Connectionist temporal classification, as a recursion over time that autograd differentiates.
#include <limits>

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
#include "engine/tensor/basic.h"

namespace culprit::engine::ops {
namespace {

/// The log-probability of what cannot happen. It is finite, so that its gradient is 0 and not NaN.
constexpr double kNever = -1e30;

struct Lengths {
  Tensor column;  ///< Int64 [batch, 1].
  std::int64_t shortest = std::numeric_limits<std::int64_t>::max(), longest = 0, total = 0;
};

Lengths read_lengths(const Value& given, std::int64_t batch, std::string_view name) {
  const auto values = given.is_tensor() ? given.tensor().values() : from_value<std::vector<double>>(given);
  if (std::ssize(values) != batch) refuse("{} must be of size batch_size", name);
  Lengths lengths{Tensor::from_values(values, {batch, 1}, DType::Int64)};
  for (const double value : values) {
    if (!(value >= 0 && value < 1e15))
      refuse("Expected {} to have value at least 0, but got value {}", name, value);
    lengths.shortest = std::min(lengths.shortest, static_cast<std::int64_t>(value));
    lengths.longest = std::max(lengths.longest, static_cast<std::int64_t>(value));
    lengths.total += static_cast<std::int64_t>(value);
  }
  return lengths;
}

/// [batch, longest], with blanks for padding. `targets` holds the labels in rows, or end to end.
Tensor label_rows(const Tensor& targets, const Lengths& lengths, std::int64_t blank) {
  const bool fits = targets.dim() == 1 ? targets.size(0) == lengths.total
                                       : targets.dim() == 2 && targets.size(0) == lengths.column.size(0) &&
                                             targets.size(1) >= lengths.longest;
  if (!fits) {
    refuse("targets of size {} do not fit target_lengths, which add up to {} and reach {}", targets.shape(),
           lengths.total, lengths.longest);
  }
  const Tensor places = arange(lengths.longest), padding = map(MapOp::GreaterEqual, {places, lengths.column});
  if (targets.dim() == 2) return masked_fill(narrow(targets, 1, 0, lengths.longest), padding, blank);
  const Tensor positions = masked_fill(cumsum(lengths.column, 0) - lengths.column + places, padding, 0);
  return masked_fill(view(index_select(targets, 0, flatten(positions)), positions.shape()), padding, blank);
}

/// The log-probability of each sample's labels. Its states are the labels, with a blank around each. One more
/// comes first, which no path reaches, and a move that is not allowed is made from there.
Tensor log_likelihood(const Tensor& log_probs, const Tensor& labels, const Lengths& steps,
                      const Lengths& counts, std::int64_t blank) {
  const Dims shape{labels.size(0), 2 * labels.size(1) + 2};
  const Tensor states = Tensor::full(shape, static_cast<double>(blank), DType::Int64);
  copy_values(states.alias(labels.shape(), {shape[1], 2}, 2), labels);
  const Dims every_step{log_probs.size(0), shape[0], shape[1]};
  const Tensor emissions = clamp(gathered(log_probs, 2, unsqueeze(states, 0), every_step), kNever, {});

  // A path stays, moves on, or skips the blank between two different labels.
  const Tensor places = along_axis(arange(shape[1]), 1, 2);
  const auto back = [&](int count) { return map(MapOp::Relu, {map(MapOp::Sub, {places, count})}); };
  const Tensor moves = back(1), two_back = back(2);
  const Tensor skips =
      map(MapOp::Mul, {two_back, map(MapOp::NotEqual, {states, gather_values(states, 1, two_back, shape)})});

  Tensor reached = Tensor::full(shape, kNever, log_probs.dtype());
  fill_values(narrow(reached, 1, 1, 1), 0);
  int step = 0;
  for (const Tensor& emission : unbind(emissions, 0)) {
    const Tensor moved = gathered(reached, 1, moves, shape), skipped = gathered(reached, 1, skips, shape);
    const Tensor next = logaddexp(logaddexp(reached, moved), skipped) + emission;
    reached = step < steps.shortest ? next : where(map(MapOp::Greater, {steps.column, step}), next, reached);
    ++step;
  }
  // A path ends on the last label or on the blank after it.
  const Tensor ends = map(MapOp::Equal, {map(MapOp::FloorDiv, {places, 2}), counts.column});
  return logsumexp(where(ends, reached, kNever), {1});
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

  // Without any step there would be no graph.
  const Tensor unpadded = steps.longest == 0 ? log_probs : narrow(log_probs, 0, 0, steps.longest);
  const Tensor likelihoods =
      also_saving(log_likelihood(cast(unpadded, widened(log_probs.dtype())), labels, steps, counts, blank),
                  {log_probs, targets});
  const Tensor losses = masked_fill(-likelihoods, map(MapOp::Less, {likelihoods, kNever / 2}),
                                    zero_infinity ? 0 : std::numeric_limits<double>::infinity());
  if (!zero_infinity) also_saving(losses, {losses});
  const Reduction how = reduction_of(reduction);
  const Tensor result =
      reduced(how == Reduction::Mean ? losses / clamp(flatten(counts.column), 1, {}) : losses, how);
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
