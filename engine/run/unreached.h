// The code that a shapes-only run has not come to.
#pragma once

#include "engine/config/config.h"
#include "engine/lang/interpreter.h"

namespace culprit::engine {

/// Statements up to the end of their block, or a part of an expression that calls something.
struct Unreached {
  const Location* start;
  bool waits_for_epoch;  ///< The code that passed it by reads `epoch`.
};

/// Only the outermost. A function that was never called is left out: it is unused, or its call is listed.
std::vector<Unreached> find_unreached(const Config& config, const Interpreter& interpreter);

}  // namespace culprit::engine
