#include "engine/values/nesting.h"

#include <cstdint>

#include "base/input_error.h"
#include "base/interrupt.h"

namespace culprit::engine {
namespace {

constexpr int kMostLevels = 500;
/// Half of the usual stack. Levels alone do not bound its use, since a call can sit deep in an expression.
constexpr std::intptr_t kMostStackBytes = 4 << 20;

thread_local int open_levels = 0;
thread_local std::intptr_t outermost_frame = 0;

}  // namespace

NestingGuard::NestingGuard() {
  check_interrupt();
  const auto frame = reinterpret_cast<std::intptr_t>(__builtin_frame_address(0));
  if (open_levels == 0) outermost_frame = frame;
  if (open_levels == kMostLevels || outermost_frame - frame > kMostStackBytes) {
    throw InputError("calls, modules or lists are nested too deeply",
                     "look for a module, function or list that contains or calls itself");
  }
  ++open_levels;
}

NestingGuard::~NestingGuard() { --open_levels; }

}  // namespace culprit::engine
