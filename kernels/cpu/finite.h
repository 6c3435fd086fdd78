#pragma once

#include <functional>

#include "kernels/array.h"
#include "kernels/cpu/vector.h"
#include "kernels/portable/math.h"

namespace culprit::kernels::cpu {

/// For a dense Float32 array, with its axes in any order. Unlike ScanNonFinite it raises no flag.
inline bool all_finite(const Array& array) {
  int faults = 0;
  vectorized([&faults, values = static_cast<const float*>(array.data), count = array.numel()](auto) {
    faults = Lanes().fold(
        count, 0, [&](Index i) { return int{!portable::math::is_finite(values[i])}; }, std::bit_or());
  });
  return faults == 0;
}

}  // namespace culprit::kernels::cpu
