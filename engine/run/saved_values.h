// The values of a run as a JSON tree and named arrays, and back again in another process.
#pragma once

#include <deque>
#include <map>

#include "engine/run/run.h"

namespace culprit::engine {

using NamedArrays = std::map<std::string, HostArray>;

/// Every module's mode and members, and every global variable. Tensors go to `arrays`, without their graphs.
/// An optimizer, a scheduler or a scaler gives its `state_dict()`.
Json save_values(Run& run, NamedArrays& arrays);

/// Puts them into a run whose objects have just been built. Parameters keep their identity. A module or an
/// optimizer that a phase had made is left out. `places` takes the locations that sites will point to.
/// Throws InputError, ModelError or Json::exception if they do not fit.
void restore_values(const Json& saved, const NamedArrays& arrays, Run& run, std::deque<Location>& places);

}  // namespace culprit::engine
