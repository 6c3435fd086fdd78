#pragma once

#include "engine/config/config.h"
#include "engine/values/value.h"

namespace culprit::engine {

/// Loads a safetensors file into a module, or into a tensor if it holds one array. Throws InputError,
/// with all that does not fit.
void load_weights(const WeightsConfig& weights, const Value& object);

}  // namespace culprit::engine
