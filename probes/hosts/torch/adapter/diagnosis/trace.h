#pragma once

#include "origin.h"

namespace culprit::probes::adapter {

/// All that is known of a tainted value that has reached a sink.
NanTrace trace_of(TorchHost& host, const Taint& taint, std::optional<NanTrace::Sink> sink,
                  const CallSite& symptom);

}  // namespace culprit::probes::adapter
