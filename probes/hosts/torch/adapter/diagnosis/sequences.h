// Positions are counted from a batch's shape, so no value leads from one that is too large to the sample that
// is too long.
#pragma once

#include "batches.h"

namespace culprit::probes::adapter {

/// The sample that the others were padded to, in the batch that the site's model read last. A library's loop
/// may have fetched others since.
std::optional<Datum> longest_sample(TorchHost& host, const CallSite& site, double positions);

/// Whether an op was refused because it met one of the model's tables of positions.
std::optional<OpRefused::TooLong> find_too_long(TorchHost& host, const OpRefused& refusal);

}  // namespace culprit::probes::adapter
