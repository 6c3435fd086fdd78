#pragma once

#include "probes/hosts/engine/engine_host.h"

namespace culprit::probes {

/// Notes what an overflow was computed from. The result replays the steps before it, to measure that.
std::function<NanTrace::Ancestry()> ancestry_of(EngineHost& host, const Launch& overflow);

}  // namespace culprit::probes
