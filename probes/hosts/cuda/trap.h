#pragma once

#include <functional>

#include "probes/core/incident.h"
#include "probes/hosts/cuda/launch_probe.h"

namespace culprit::probes::cupti {

/// A kernel's name as its source has it, without the return type and the parameters.
std::string readable_name(const std::string& mangled);

/// The `device-assert` incident of a trap that was noticed at `noticed`. `site_of` says where a launch
/// came from. Unless the trap is exact, the incident lists the suspects and blames none of them.
Incident to_incident(const Trap& trap, const Site& noticed,
                     const std::function<Site(const Launch&)>& site_of);

}  // namespace culprit::probes::cupti
