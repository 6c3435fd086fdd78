// non-finite: decides when a tainted value has done harm, and reports it.
//
// NaN in a training step's output or loss is only provisional, since the loop may yet skip the step. After
// the first certain harm everything is spoiled, so that is the last one reported.
#pragma once

#include "origin.h"

namespace culprit::adapter::harm {

bool is_done();

/// Learns which modules are models. A transform or a metric is a module too, and may well return NaN.
void note_call(const Call& call);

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

/// Looks among parameters and buffers for what was written through .data, or by a module itself. Unless
/// `only_written`, also for results that a module has since assigned to a buffer.
void sweep_state(bool only_written);

/// Before each backward() and after each optimizer step.
void at_boundary();
void at_exit(bool died);

}  // namespace culprit::adapter::harm
