// What the evidence of a device-assert says about the data, for its advice and its fixes.
#pragma once

#include "probes/rules/fact.h"

namespace culprit::probes::rules {

/// Whether the value is one that data sets use for "no label here".
bool marks_void(Fact evidence);
bool counts_from_one(Fact evidence);
/// A layer that is too small is missed narrowly or often. One value far out is a slip in the data.
bool layer_looks_small(Fact evidence);

}  // namespace culprit::probes::rules
