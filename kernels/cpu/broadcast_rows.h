#pragma once

#include "kernels/table/elementwise.h"

namespace culprit::kernels::cpu {

/// Runs a normalized Map if it is float32 arithmetic on many rows, each of them plain memory or one value
/// repeated, as with a bias, a scale for each channel or an outer product. Returns whether it did.
bool map_broadcast_rows(const Map& map);

}  // namespace culprit::kernels::cpu
