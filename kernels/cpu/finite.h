#pragma once

#include <atomic>
#include <functional>

#include "kernels/array.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector.h"
#include "kernels/portable/math.h"

namespace culprit::kernels::cpu {

/// For a dense Float32 array, with its axes in any order. Unlike ScanNonFinite it raises no flag.
inline bool all_finite(const Array& array) {
  std::atomic<bool> is_finite = true;
  parallel_for(array.numel(), 1, [&](Index begin, Index end) {
    vectorized(
        [&is_finite, values = static_cast<const float*>(array.data) + begin, count = end - begin](auto) {
          const auto is_faulty = [&](Index i) { return int{!portable::math::is_finite(values[i])}; };
          if (Lanes().fold(count, 0, is_faulty, std::bit_or()) != 0) is_finite = false;
        });
  });
  return is_finite;
}

}  // namespace culprit::kernels::cpu
