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

  /// Only smoothing gives a body a loop that a team could share.
  template <class Device, class Body>
  void launch(Device& device, Index rows, const Body& body) const {
    common_share != 0 ? device.for_each_row(rows, classes, body)
                      : device.for_each(rows, 2, Alone<Body>{body});
  }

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
  Normalizers<T> normalizers;
  T *losses, *weights;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    const Index target = in.targets[row];
    const bool counts = target != in.ignored;
    const T loss = counts ? loss_of(row, target, team) : 0;
    if (!team.leads()) return;
    losses[row] = loss;
    if (weights) weights[row] = counts ? in.weights[target] : 0;
  }

  template <class Team>
  CULPRIT_BODY T loss_of(Index row, Index target, Team& team) const {
    const T* x = in.scores + row * in.classes;
    const T peak = in.logits ? normalizers.peaks[row] : 0,
            log_total = in.logits ? normalizers.log_totals[row] : 0;
    const auto surprise = [&](Index c) { return in.weights[c] * (log_total - (x[c] - peak)); };
    const T loss = in.target_share * surprise(target);
    return in.common_share == 0 ? loss : loss + in.common_share * sum(team, in.classes, surprise);
  }
};

template <class Rows = RowByRow, class Device>
void run(Device& device, const CrossEntropy& kernel) {
  with_float_type(kernel.in.scores.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const StagedScores<T> in(staging, kernel.in);
    const Index rows = kernel.losses.numel();
    const auto normalizers =
        in.logits ? normalizers_of<Rows>(device, staging, in.scores, rows, in.classes) : Normalizers<T>{};
    in.launch(device, rows,
              CrossEntropyBody<T>{in, normalizers, staging.write<T>(kernel.losses),
                                  staging.write<T>(kernel.weights)});
    staging.finish();
  });
}

/// The gradient of the logits is the softmax times the sum of the shares, less each class's share. This
/// computes that sum if `sums` is set, and otherwise subtracts the shares. An ignored position has none, but
/// it still goes through the softmax, so that a NaN there reaches the gradient as in PyTorch.
template <class T>
struct SharesBody {
  StagedScores<T> in;
  const T* grad_losses;
  T *sums, *grad_scores;

  template <class Team>
  CULPRIT_BODY void operator()(Index row, Team& team) const {
    const Index n = in.classes, target = in.targets[row];
    const bool counts = target != in.ignored, smooths = counts && in.common_share != 0;
    const T own = counts ? grad_losses[row] * in.target_share * in.weights[target] : 0;
    const T common = grad_losses[row] * in.common_share;
    T* dx = grad_scores + row * n;
    if (sums) {
      const T total = smooths ? own + common * sum(team, n, [&](Index c) { return in.weights[c]; }) : own;
      if (team.leads()) sums[row] = total;
    } else if (smooths) {
      const auto chosen = static_cast<std::int32_t>(target);
      team.each(n, [&](Index c) {
        dx[c] -= common * in.weights[c] + (static_cast<std::int32_t>(c) == chosen ? own : 0);
      });
    } else if (counts && team.leads()) {
      dx[target] -= own;
    }
  }
};

template <class Rows = RowByRow, class Device>
void run(Device& device, const CrossEntropyBackward& kernel) {
  with_float_type(kernel.in.scores.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const StagedScores<T> in(staging, kernel.in);
    const Index rows = kernel.in.target.numel();
    const T* grad_losses = staging.read<T>(broadcast(kernel.grad_losses, kernel.in.target.shape));
    T* grad_scores = staging.write<T>(with_last(kernel.grad_scores, 1));
    if (in.logits) {
      T* sums = staging.scratch<T>(rows);
      in.launch(device, rows, SharesBody<T>{in, grad_losses, sums, grad_scores});
      Rows::launch(device, rows, Exponentials<T, FlushedExp>{in.scores, in.classes, grad_scores, sums});
    } else {
      device.backend().launch(Fill{array_of(grad_scores, {rows, in.classes}), 0});
    }
    in.launch(device, rows, SharesBody<T>{in, grad_losses, nullptr, grad_scores});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
