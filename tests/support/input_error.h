#pragma once

#include <stdexcept>

#include "engine/config/input_error.h"

namespace culprit::testing {

/// The InputError that `action` throws. The test fails if there is none.
inline engine::InputError refusal_of(const auto& action) {
  try {
    action();
  } catch (const engine::InputError& error) {
    return error;
  }
  throw std::logic_error("the input was accepted");
}

}  // namespace culprit::testing
