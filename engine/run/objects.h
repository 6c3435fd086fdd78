#pragma once

#include "engine/config/config.h"
#include "engine/lang/interpreter.h"

namespace culprit::engine {

/// Defines the config's functions and module types, and builds its objects, each after those it needs.
/// Throws InputError.
void build_objects(const Config& config, Interpreter& interpreter, std::uint64_t seed);

}  // namespace culprit::engine
