#pragma once

#include "engine/tensor/errors.h"
#include "probes/run/replayer.h"

namespace culprit::probes {

/// The `view`, `reshape` or `squeeze` that folded the batch's axis away, if the refused op was given the
/// result of that. Replays the step.
std::optional<engine::Site> find_lost_batch(Replayer& replayer, const engine::OpError& error);

}  // namespace culprit::probes
