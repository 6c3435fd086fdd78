#pragma once

#include "engine/tensor/context.h"
#include "engine/values/value.h"

namespace culprit::engine {

/// What `compute` returns, marked as a guess if it is a number and a guess was made or read on the way.
template <class Compute>
Value noting_guesses(const Compute& compute) {
  const std::uint64_t before = context().guesses;
  Value value = compute();
  if (context().guesses != before && value.is_number()) value.is_guess = true;
  return value;
}

}  // namespace culprit::engine
