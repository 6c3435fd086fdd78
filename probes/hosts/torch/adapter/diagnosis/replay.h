#pragma once

#include "tape.h"

namespace culprit::probes::adapter {

/// Runs the tape again on memory of its own, and shows each call to the taints as if it had been checked when
/// the program made it. The program's tensors and random state stay as they are. False if some of the step
/// could not be repeated, or came out differently.
bool replay(TorchHost& host, const Tape& tape);

/// The values that a slot had when the tape began, or the best guess at them. Null if there are none. It is
/// the program's own memory if nothing has written that since.
c10::Storage first_values_of(TorchHost& host, const Tape& tape, const Tape::Slot& slot);

}  // namespace culprit::probes::adapter
