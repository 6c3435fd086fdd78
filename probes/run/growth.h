#pragma once

#include "probes/run/replayer.h"
#include "probes/run/samples.h"

namespace culprit::probes {

/// What an overflow was computed from: named tensors that lasted from earlier ticks, and batches.
struct Ancestors {
  std::set<std::string> lasting;
  std::vector<const Content*> batches;
};

Ancestors ancestors_of(const Launch& launch);

/// A tensor that grew, step after step, until something overflowed.
struct Growth {
  std::string tensor;
  engine::Site driver;  ///< The write with which it began to grow.
  double initial = 0;
  std::int64_t first_step = 0;     ///< Of `magnitudes`, counted over the whole run.
  std::vector<double> magnitudes;  ///< The largest, before each step.
  std::optional<double> learning_rate;
  std::optional<Datum> outlier;  ///< A huge value in the batch with which the growth began.
};

/// Of the named tensors that are far larger before `tick` than they began, the one that grew first.
std::optional<Growth> find_growth(Replayer& replayer, std::int64_t tick, const std::set<std::string>& names);

}  // namespace culprit::probes
