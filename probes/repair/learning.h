// An edit can silence a rule by ending the training that the rule was about.
#pragma once

#include "probes/report/report.h"

namespace culprit::probes {

/// Says what learned in `before` and does not in `after`. Empty if there is nothing.
std::string lost_learning(const Report& before, const Report& after);

}  // namespace culprit::probes
