// An op's operands are on different devices. The cause is what left one of them behind.
#pragma once

#include "probes/rules/invalid_op/evidence.h"

namespace culprit::probes::invalid_op {

/// False unless that is why the op refuses.
bool trace_stray(Host& host, const History& history, const OpRefused& event, Path& path, Evidence& evidence);
Wording explain_stray(const Fault<Evidence>& fault);

}  // namespace culprit::probes::invalid_op
