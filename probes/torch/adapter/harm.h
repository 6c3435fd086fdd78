// non-finite: decides when a tainted value has done harm, and reports it.
//
// NaN in a training step's output or loss is only provisional, since the loop may yet skip the step. After
// the first certain harm everything is spoiled, so that is the last one reported.
#pragma once

#include "origin.h"

namespace culprit::adapter::harm {

bool is_done();

/// An op read tainted values. Outside the module that made them, they are its output.
void note_read(const Taint& taint, const Site& reader);

void in_loss(const Taint& taint, const Site& backward);
void note_finite_loss(StorageId loss, Moment moment);

/// A parameter or buffer that was finite is so no longer.
void in_state(const Taint& taint);
void note_update(StorageId parameter, double magnitude, const Site& site);

/// False if the storage's values have no known origin.
bool set_off_assert(StorageId storage, const Site& site);

/// The values go to another rank, or from a DataLoader's worker to its parent, which cannot know their
/// origin.
void leaves_process(const Taint& taint, const Site& site);

/// Before each backward() and after each optimizer step.
void at_boundary();
void at_exit(bool died);

}  // namespace culprit::adapter::harm
