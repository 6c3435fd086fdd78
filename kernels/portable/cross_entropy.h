// A position's loss is minus a weighted sum of its log-probabilities. The target's class has the share
// (1 - smoothing) * its weight, and every class has smoothing / classes * its weight besides.
#pragma once

#include "kernels/portable/math.h"
#include "kernels/portable/staging.h"
#include "kernels/portable/view.h"

namespace culprit::kernels::portable {

template <class T>
struct StagedTargets {
  StagedTargets(Staging& staging, const ClassScores& in)
      : classes(in.scores.shape[1]),
        weights(staging.read_or<T>(in.class_weights, classes, 1)),
        targets(staging.read<Index>(in.target)),
        ignored(in.ignored),
        target_share(static_cast<T>(1 - in.smoothing)),
        common_share(static_cast<T>(in.smoothing / classes)) {}

  Index classes;
  const T* weights;
  const Index* targets;
  Index ignored;
  T target_share, common_share;
};

template <class T>
struct CrossEntropyBody {
  StagedTargets<T> in;
  T *losses, *weights;
  View first_scores;   ///< Each position's log-probability of class 0.
  Index class_stride;  ///< 1 with smoothing.

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    const Index target = in.targets[row];
    const bool counts = target != in.ignored;
    const T* scores = first_scores.address<T>(row);
    const auto surprise = [&](Index c, Index stride) { return -in.weights[c] * scores[c * stride]; };
    T loss = counts ? in.target_share * surprise(target, class_stride) : 0;
    if (counts && in.common_share != 0)
      loss += in.common_share * sum(team, in.classes, [&](Index c) { return surprise(c, 1); });
    if (!team.leads()) return;
    losses[row] = loss;
    if (weights) weights[row] = counts ? in.weights[target] : 0;
  }
};

template <class Device>
void run(Device& device, const CrossEntropy& kernel) {
  with_float_type(kernel.in.scores.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    Array scores = with_last(kernel.in.scores, 1);
    if (kernel.in.logits) {
      const Array logits = std::exchange(scores, staging.scratch(kDType<T>, scores.shape));
      device.backend().launch(Softmax{scores, logits, scores.rank() - 1, /*log=*/true});
    }
    // Without smoothing one score in each position is read, which is not worth a copy of them all.
    if (kernel.in.smoothing != 0 || scores.dtype != kDType<T>) scores = staging.input(scores, kDType<T>);
    const CrossEntropyBody<T> body{{staging, kernel.in},
                                   staging.write<T>(kernel.losses),
                                   staging.write<T>(kernel.weights),
                                   narrowed(scores, scores.rank() - 1, 0, 1),
                                   scores.strides.back()};
    if (kernel.in.smoothing != 0) {
      device.for_each_row(kernel.losses.numel(), body.in.classes, body);
    } else {
      device.for_each(kernel.losses.numel(), 2, Alone<CrossEntropyBody<T>>{body});
    }
    staging.finish();
  });
}

/// The gradient of the log-probabilities is minus each class's share. That of the logits adds the softmax
/// times the sum of the shares. An ignored position has no shares, but as in PyTorch a NaN there gets
/// through.
template <class T>
struct CrossEntropyBackwardBody {
  StagedTargets<T> in;
  T* grad_scores;
  const T *grad_losses, *scores;
  bool logits;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    const Index n = in.classes, target = in.targets[row];
    const bool counts = target != in.ignored, smooths = counts && in.common_share != 0;
    const T own = counts ? grad_losses[row] * in.target_share * in.weights[target] : 0;
    const T common = smooths ? grad_losses[row] * in.common_share : 0;
    const T total = smooths ? own + common * sum(team, n, [&](Index c) { return in.weights[c]; }) : own;
    const auto chosen = static_cast<std::int32_t>(counts ? target : -1);
    const auto share = [&](Index c) {
      return common * in.weights[c] + (static_cast<std::int32_t>(c) == chosen ? own : 0);
    };
    const T* x = scores + row * n;
    T* dx = grad_scores + row * n;
    if (!logits) return transform_or_twice(team, n, dx, [&](Index c) { return -share(c); });
    transform_or_twice(team, n, dx, [&](Index c) { return math::flushed_exp(x[c]) * total - share(c); });
  }
};

template <class Device>
void run(Device& device, const CrossEntropyBackward& kernel) {
  with_float_type(kernel.in.scores.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const StagedTargets<T> in(staging, kernel.in);
    device.for_each_row(
        kernel.in.target.numel(), 3 * in.classes,
        CrossEntropyBackwardBody<T>{in, staging.write<T>(with_last(kernel.grad_scores, 1)),
                                    staging.read<T>(broadcast(kernel.grad_losses, kernel.in.target.shape)),
                                    staging.read<T>(with_last(kernel.in.scores, 1)), kernel.in.logits});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
