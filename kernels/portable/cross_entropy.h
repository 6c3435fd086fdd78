// A position's loss is minus a weighted sum of its log-probabilities. The target's class has the share
// (1 - smoothing) * its weight, and every class has smoothing / classes * its weight besides.
#pragma once

#include "kernels/portable/softmax.h"

namespace culprit::kernels::portable {

template <class T>
struct StagedScores {
  StagedScores(Staging& staging, const ClassScores& in)
      : classes(in.scores.shape[1]),
        scores(staging.read<T>(with_last(in.scores, 1))),
        weights(staging.read_or<T>(in.class_weights, classes, 1)),
        targets(staging.read<Index>(in.target)),
        ignored(in.ignored),
        target_share(static_cast<T>(1 - in.smoothing)),
        common_share(static_cast<T>(in.smoothing / classes)),
        logits(in.logits) {}

  Index classes;
  const T *scores, *weights;
  const Index* targets;
  Index ignored;
  T target_share, common_share;
  bool logits;
};

template <class T>
struct CrossEntropyBody {
  StagedScores<T> in;
  T *losses, *weights;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    const Index target = in.targets[row];
    const bool counts = target != in.ignored;
    const T loss = counts ? loss_of(in.scores + row * in.classes, target, team) : 0;
    if (!team.leads()) return;
    losses[row] = loss;
    if (weights) weights[row] = counts ? in.weights[target] : 0;
  }

  template <class Team>
  CULPRIT_BODY T loss_of(const T* x, Index target, Team& team) const {
    const T peak = in.logits ? peak_of(x, in.classes, team) : 0;
    const T shift = in.logits ? log_sum_exp(x, peak, in.classes, team) : 0;
    const auto surprise = [&](Index c) { return in.weights[c] * (shift - (x[c] - peak)); };
    const T loss = in.target_share * surprise(target);
    return in.common_share == 0 ? loss : loss + in.common_share * sum(team, in.classes, surprise);
  }
};

template <class Device>
void run(Device& device, const CrossEntropy& kernel) {
  with_float_type(kernel.in.scores.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const StagedScores<T> in(staging, kernel.in);
    device.for_each_row(
        kernel.losses.numel(), in.logits ? 3 * in.classes : 8,
        CrossEntropyBody<T>{in, staging.write<T>(kernel.losses), staging.write<T>(kernel.weights)});
    staging.finish();
  });
}

template <class T>
struct CrossEntropyBackwardBody {
  StagedScores<T> in;
  T* grad_scores;
  const T* grad_losses;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    const Index n = in.classes, target = in.targets[row];
    const T* x = in.scores + row * n;
    T* dx = grad_scores + row * n;
    // An ignored position still goes through the softmax, so a NaN there reaches the gradient as in PyTorch.
    const bool counts = target != in.ignored;
    const T own = counts ? grad_losses[row] * in.target_share * in.weights[target] : 0;
    const T common = counts && in.common_share != 0 ? grad_losses[row] * in.common_share : 0;
    T scale = 0;
    if (in.logits) {
      const T shares =
          common == 0 ? own : own + common * sum(team, n, [&](Index c) { return in.weights[c]; });
      scale = shares / exponentiate(dx, x, peak_of(x, n, team), n, team);
    } else {
      team.each(n, [&](Index c) { dx[c] = 0; });
    }
    const auto chosen = static_cast<std::int32_t>(counts ? target : -1);
    team.each(n, [&](Index c) {
      dx[c] = dx[c] * scale - common * in.weights[c] - (static_cast<std::int32_t>(c) == chosen ? own : 0);
    });
  }
};

template <class Device>
void run(Device& device, const CrossEntropyBackward& kernel) {
  with_float_type(kernel.in.scores.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const StagedScores<T> in(staging, kernel.in);
    device.for_each_row(
        kernel.in.target.numel(), 4 * in.classes,
        CrossEntropyBackwardBody<T>{in, staging.write<T>(with_last(kernel.grad_scores, 1)),
                                    staging.read<T>(broadcast(kernel.grad_losses, kernel.in.target.shape))});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
