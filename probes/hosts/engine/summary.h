// What `culprit summary` shows.
#pragma once

#include <string>
#include <vector>

#include "engine/config/config.h"
#include "kernels/backend.h"

namespace culprit::probes {

struct LayerSummary {
  std::string module, type;
  int depth = 0;  ///< 0 for an outermost module.
  std::vector<kernels::Dims> outputs;
  std::int64_t parameters = 0;  ///< Its own, without its children's.
  std::int64_t calls = 0;
};

/// The first step of the first phase.
struct Summary {
  std::string phase;
  std::int64_t batch_size = 0;
  std::vector<LayerSummary> layers;  ///< Those that ran, parents first, with the outputs of the first call.
  std::int64_t parameters = 0, trainable = 0;
  /// In bytes. `peak` is the most that all tensors took at once, kernels' scratch memory aside.
  std::size_t state = 0, gradients = 0, saved_for_backward = 0, peak = 0;
  std::string refusal;  ///< Why the step ended early, if it did.
};

/// Runs with shapes only. Throws InputError.
Summary summarize(const engine::Config& config, kernels::Backend& backend);

}  // namespace culprit::probes
