// What a config's code says, before it runs.
#pragma once

#include "engine/config/config.h"

namespace culprit::probes {

/// Whether any code of the config names a method such as `step`.
bool calls_method(const engine::Config& config, engine::Symbol method);

/// Whether the phase is one that computes gradients, in its own step or in a function that it may call.
bool trains(const engine::Config& config, const engine::PhaseConfig& phase);

/// The attributes of `self` that the forward of one of the config's module types assigns.
std::vector<engine::Symbol> attributes_set_by_forward(const engine::Config& config, engine::Symbol type);

/// Whether the expression there is a statement of the block, which each run of the block comes to.
bool always_runs(const engine::ast::Block& block, const Location* expression);

/// The first statement that adds to a list or a dict of that name, or null.
const Location* statement_that_fills(const engine::Config& config, engine::Symbol container);

}  // namespace culprit::probes
