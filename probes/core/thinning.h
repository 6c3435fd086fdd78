// Which steps of a long run a curve keeps: all of the first, and half as many each time the run has doubled.
#pragma once

#include <bit>
#include <cstdint>

namespace culprit::probes {

inline constexpr std::int64_t kLongestCurve = 10'000;

/// Of a curve that has come to this step.
constexpr std::int64_t stride_at(std::int64_t step) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(step / kLongestCurve) + 1));
}

constexpr bool is_kept(std::int64_t step) { return step % stride_at(step) == 0; }

}  // namespace culprit::probes
