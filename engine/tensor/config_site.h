#pragma once

#include <cstdint>

#include "base/location.h"
#include "engine/syntax/symbol.h"

namespace culprit::engine {

enum class Pass : std::uint8_t { Forward, Backward, Update };

/// A time in a run.
struct Moment {
  std::int32_t phase = -1;  ///< Index into Config::phases; -1 while objects are built.
  std::int64_t epoch = 0;
  std::int64_t step = 0;
  std::int64_t tick = -1;  ///< Counts the steps and the `before` and `after` blocks of the whole run.
};

/// What is running, and when. It is small enough to stamp on every node and every write.
struct ConfigSite {
  const Location* where = nullptr;  ///< The innermost config code. Points into the Config.
  const Location* entry = nullptr;  ///< The call in the phase's own block that led here.
  Symbol module;
  Symbol op;  ///< The outermost op, which is the one that the user wrote.
  Pass pass = Pass::Forward;
  std::int16_t replica = -1;
  Moment when;
};

}  // namespace culprit::engine
