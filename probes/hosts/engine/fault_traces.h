// What a replay shows of a value that did harm. The run cannot go on after one until it is rewound.
#pragma once

#include "probes/hosts/engine/engine_host.h"

namespace culprit::probes {

/// The event for the harm done in a tick. The replay waits until its trace is asked for.
NonFinite non_finite_in(EngineHost& host, const engine::Moment& when,
                        NonFinite::Use use = NonFinite::Use::Final);

/// Unset if a non-finite value set the assert off, and some rule listens for those.
std::optional<OutOfBounds> trace_assert(EngineHost& host, const engine::RangeError& error);

}  // namespace culprit::probes
