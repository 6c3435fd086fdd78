// The forward-backward algorithm, with a team on each sample. Its states are the labels, with a blank around
// each.
#pragma once

#include "kernels/portable/math.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {

template <class T>
struct CtcTrellis {
  /// A row begins with states that no path reaches, so that each real one has two before it.
  static constexpr Index kMargin = 2;
  static constexpr T kNever = -kInfinity<T>;

  CtcTrellis(Staging& staging, const CtcSequences& in)
      : log_probs(staging.read<T>(in.log_probs)),
        labels(staging.read<Index>(in.labels)),
        steps(staging.read<Index>(in.steps)),
        counts(staging.read<Index>(in.counts)),
        most_steps(in.log_probs.shape[0]),
        batch(in.log_probs.shape[1]),
        classes(in.log_probs.shape[2]),
        most_labels(in.labels.shape[1]),
        blank(in.blank) {}

  CULPRIT_BODY Index pitch() const { return kMargin + 2 * most_labels + 1; }
  /// Of one sweep: a row of flags, one for the start, and one for each step.
  CULPRIT_BODY Index table_size() const { return (most_steps + 2) * pitch(); }
  CULPRIT_BODY Index states(Index sample) const { return 2 * counts[sample] + 1; }
  CULPRIT_BODY Index class_of(Index sample, Index state) const {
    return state % 2 == 0 ? blank : labels[sample * most_labels + state / 2];
  }
  CULPRIT_BODY Index offset(Index step, Index sample) const { return (step * batch + sample) * classes; }
  CULPRIT_BODY T* row(T* table, Index step) const { return table + (step + 2) * pitch() + kMargin; }

  CULPRIT_BODY static T log_sum(T a, T b, T c) {
    const T peak = greatest(a, greatest(b, c)), shift = peak == kNever ? 0 : peak;
    return shift + math::log(math::flushed_exp(a - shift) + math::flushed_exp(b - shift) +
                             math::flushed_exp(c - shift));
  }

  /// Fills `table` with the log-probability of being in each state after each step, and returns that of
  /// ending well. If `reversed`, the steps and the states both count from the end.
  template <class Team>
  CULPRIT_BODY T sweep(T* table, Index sample, bool reversed, Team& team) const {
    const Index length = steps[sample], width = states(sample);
    const auto class_at = [&](Index state) { return class_of(sample, reversed ? width - 1 - state : state); };
    T *may_skip = row(table, -2), *before = row(table, -1);
    team.each(length + 1, [&](Index i) { before[i * pitch() - 1] = before[i * pitch() - 2] = kNever; });
    team.each(width, [&](Index state) {
      // Blanks are equal anyway, but g++ 12 with sanitizers compiles their comparison wrongly.
      may_skip[state] = state % 2 == 1 && state > 1 && class_at(state) != class_at(state - 2);
      before[state] = state == 0 ? 0 : kNever;
    });
    for (Index step = 0; step < length; ++step, before += pitch()) {
      const T* emitted = log_probs + offset(reversed ? length - 1 - step : step, sample);
      T* after = before + pitch();
      team.each(width, [&](Index state) { after[state] = emitted[class_at(state)]; });
      team.barrier();
      // A path stays, moves on, or skips the blank between two different labels.
      team.each(width, [&](Index state) {
        const T skipping = before[state - 2];
        after[state] += log_sum(before[state], before[state - 1], may_skip[state] != 0 ? skipping : kNever);
      });
    }
    team.barrier();
    return log_sum(before[width - 1], before[width - 2], kNever);
  }

  const T* log_probs;
  const Index *labels, *steps, *counts;
  Index most_steps, batch, classes, most_labels, blank;
};

template <class T>
struct CtcLossBody {
  CtcTrellis<T> trellis;
  T *losses, *tables;

  template <class Team>
  CULPRIT_BODY void operator()(Index sample, Team& team) const {
    const T likelihood = trellis.sweep(tables + sample * trellis.table_size(), sample, false, team);
    if (team.leads()) losses[sample] = -likelihood;
  }
};

template <class Device>
void run(Device& device, const CtcLoss& kernel) {
  with_float_type(kernel.in.log_probs.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const CtcTrellis<T> trellis(staging, kernel.in);
    device.for_each_row(trellis.batch, 16 * trellis.table_size(),
                        CtcLossBody<T>{trellis, staging.write<T>(kernel.losses),
                                       staging.scratch<T>(trellis.batch * trellis.table_size())});
    staging.finish();
  });
}

template <class T>
struct CtcLossBackwardBody {
  CtcTrellis<T> trellis;
  T *grad_log_probs, *tables;
  const T* grad_losses;

  template <class Team>
  CULPRIT_BODY void operator()(Index sample, Team& team) const {
    T *alphas = tables + 2 * sample * trellis.table_size(), *betas = alphas + trellis.table_size();
    const T likelihood = trellis.sweep(alphas, sample, false, team);
    if (likelihood == trellis.kNever) return;
    trellis.sweep(betas, sample, true, team);
    const Index length = trellis.steps[sample], width = trellis.states(sample);
    // States share classes, so one member takes a whole step.
    team.each(length, [&](Index step) {
      const T *alpha = trellis.row(alphas, step), *beta = trellis.row(betas, length - 1 - step) + width - 1;
      for (Index state = 0; state < width; ++state) {
        if (alpha[state] == trellis.kNever) continue;
        const Index place = trellis.offset(step, sample) + trellis.class_of(sample, state);
        // Both sweeps have counted this step's probability.
        const T share =
            math::flushed_exp(alpha[state] - trellis.log_probs[place] + beta[-state] - likelihood);
        grad_log_probs[place] -= grad_losses[sample] * share;
      }
    });
  }
};

template <class Device>
void run(Device& device, const CtcLossBackward& kernel) {
  with_float_type(kernel.in.log_probs.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const CtcTrellis<T> trellis(staging, kernel.in);
    device.for_each_row(trellis.batch, 48 * trellis.table_size(),
                        CtcLossBackwardBody<T>{trellis, staging.write_zeros<T>(kernel.grad_log_probs),
                                               staging.scratch<T>(2 * trellis.batch * trellis.table_size()),
                                               staging.read<T>(kernel.grad_losses)});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
