#pragma once

#include "engine/tensor/errors.h"
#include "probes/hosts/engine/trace.h"

namespace culprit::probes {

/// The path of a value that an assert refused, back to where it left the range.
struct RangeTrail {
  /// The op that took it out of range. Unset if it came so with the data.
  std::optional<engine::ConfigSite> maker;
  std::optional<Element> datum;              ///< The value in a batch that it was computed from.
  std::optional<Element> non_finite;         ///< Set instead, if it is a non-finite value or a cast of one.
  std::vector<engine::ConfigSite> carriers;  ///< The ops between, latest first.
};

/// For the assert with which a traced tick ended.
RangeTrail follow_range_error(Trace& trace, const engine::RangeError& error);

}  // namespace culprit::probes
