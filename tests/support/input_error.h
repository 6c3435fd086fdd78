#pragma once

#include <stdexcept>

#include "base/input_error.h"

namespace culprit::testing {

/// The InputError that `action` throws. The test fails if there is none.
inline InputError refusal_of(const auto& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error;
  }
  throw std::logic_error("the input was accepted");
}

}  // namespace culprit::testing
