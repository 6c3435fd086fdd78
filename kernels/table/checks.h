#pragma once

#include <limits>
#include <optional>

#include "kernels/array.h"

namespace culprit::kernels {

/// Raises Backend::take_non_finite_flag() if `in` holds a NaN, or with `infinities` an infinity.
struct ScanNonFinite {
  Array in;
  bool infinities = true;
};

/// The one kernel that asserts: each element must be in [low, high] or equal `ignored`. NaN is outside.
/// The engine launches it before any kernel that indexes, so those may trust their indices.
struct CheckRange {
  Array in;
  double low = 0;
  double high = std::numeric_limits<double>::max();
  std::optional<double> ignored;
};

}  // namespace culprit::kernels
