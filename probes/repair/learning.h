// Compares the training of two runs, since an edit can silence a rule by ending what the rule was about.
#pragma once

#include "probes/report/report.h"

namespace culprit::probes {

/// Says what learned in `before` and does not in `after`. Empty if there is nothing.
std::string lost_learning(const Report& before, const Report& after);

/// Whether `after` has had the very losses of `before`, as far as those go and are finite.
bool has_same_losses(const Report& before, const Report& after);

}  // namespace culprit::probes
