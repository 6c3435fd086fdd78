// How a write through a view reaches the history of its base, and of the base's other views.
#pragma once

#include "engine/autograd/node.h"

namespace culprit::engine {

/// From now on the gradient of `target`'s elements goes to `edge`.
void rebase_history(const Tensor& target, const Edge& edge);

}  // namespace culprit::engine
