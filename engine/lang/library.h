// The names that every config starts with.
#pragma once

#include "engine/values/namespace.h"

namespace culprit::engine {

/// The global names. It is built once, and nothing in it changes during a run.
Namespace& library();

// These, add_ops, add_nn and add_optim add the names, as in `library.at("torch.nn").add(...)`. The short
// forms follow from those: `nn`, `F`, `optim`, and the classes of `nn`, `optim` and its schedulers without a
// prefix.
void add_builtins(Namespace& library);
void add_math(Namespace& library);
void add_modes(Namespace& library);  ///< no_grad, autocast, torch.backends

}  // namespace culprit::engine
