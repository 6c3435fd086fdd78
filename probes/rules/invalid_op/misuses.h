// Errors that are about how PyTorch is called, and not about shapes or dtypes. Each has one usual reason.
#pragma once

#include "probes/rules/invalid_op/evidence.h"

namespace culprit::probes::invalid_op {

/// False unless the refusal is one of those.
bool trace_misuse(Host& host, const History& history, const OpRefused& event, Path& path, Evidence& evidence);
/// Unset likewise.
std::optional<Wording> explain_misuse(const Fault<Evidence>& fault);

}  // namespace culprit::probes::invalid_op
