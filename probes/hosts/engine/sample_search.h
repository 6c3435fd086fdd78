#pragma once

#include "probes/hosts/engine/replayer.h"
#include "probes/hosts/engine/sinks.h"

namespace culprit::probes {

/// The batch whose rows stand in for those of the step at `when`. Unset if the split has only one.
std::optional<engine::Moment> stand_in_batch(engine::Run& run, engine::Moment when);

/// The first sample that is enough to spoil the step at `when`, if the step is healthy without it. It reruns
/// the step with rows of another batch standing in, so it holds however the model mixes and moves samples.
std::optional<std::int64_t> find_spoiling_sample(Replayer& replayer, const Masks& masks,
                                                 const engine::Moment& when);

}  // namespace culprit::probes
