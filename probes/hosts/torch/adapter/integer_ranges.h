#pragma once

#include "call.h"

namespace culprit::probes::adapter {

/// Enters the range of a finished call's integers in the history. It tells which op took one out of bounds.
/// `literals` encloses the numbers that the call was given.
void note_integer_ranges(TorchHost& host, const Call& call, Range literals);

}  // namespace culprit::probes::adapter
