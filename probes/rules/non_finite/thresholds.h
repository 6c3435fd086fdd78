// Every number by which a non-finite value is judged, for all hosts.
#pragma once

#include <cstdint>

namespace culprit::probes::non_finite {

// Skipped steps. Training has also stalled if, at the end, most steps were skipped.
inline constexpr std::int64_t kMostSkipsInARow = 32;
/// A gradient that overflows at this loss scale, or a lower one, would overflow without any.
inline constexpr double kNoScale = 1;
/// A GradScaler finds its scale within fewer steps than this, so a run that ends without an update is told.
inline constexpr std::int64_t kMostOverflowsAtStart = 8;

// Growth. Healthy training takes a weight to a few times its initial size, and does so slowly.
inline constexpr double kGrownTimes = 4, kGrownSize = 1;
inline constexpr double kRunawayTimes = 30, kRunawaySize = 10;
/// A value in a batch is an outlier at this many times the median of its samples' largest values.
inline constexpr double kOutlierTimes = 1000;

/// For how many backward passes and updates after a finding its list of what is spoiled is kept up to date.
inline constexpr int kFollowUps = 2;
/// How many origins a process passes on to others.
inline constexpr std::size_t kMostRemoteOrigins = 8;

}  // namespace culprit::probes::non_finite
