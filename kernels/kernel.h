// The closed table of kernels. A launch is a plain value, and its effect depends on nothing but its
// fields and the memory that they name, so a probe can keep it and launch it again.
#pragma once

#include <array>
#include <limits>
#include <optional>
#include <variant>

#include "kernels/array.h"

namespace culprit::kernels {

/// out = in, converting the dtype. The shapes are equal.
struct Copy {
  Array out, in;
};

struct Fill {
  Array out;
  double value = 0;
};

/// out = a + b, for arrays of one dtype and shape. `out` may be `a`.
/// (Placeholder for the Map family: the tensor core needs only this to accumulate gradients.)
struct Add {
  Array out, a, b;
};

/// Sums over the axes on which `out` has size 1 and `in` does not. Ranks and dtypes are equal.
/// (Placeholder for the Reduce family.)
struct Sum {
  Array out, in;
};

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

using Kernel = std::variant<Copy, Fill, Add, Sum, ScanNonFinite, CheckRange>;

}  // namespace culprit::kernels
