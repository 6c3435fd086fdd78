// Finds where the values of parameters go on to a loss without their graph.
#pragma once

#include <set>

#include "probes/core/cuts.h"

namespace culprit::probes::untrained_parameter {

struct Break {
  CallSite site;
  Cut cut = Cut::Detach;
  WriteId last_with_graph = kNoWrite;
  bool is_floating = true;
};

/// What some backward passes started from.
struct Losses {
  std::vector<WriteId> roots;
  WriteId since = 0, until = 0;  ///< Their forwards lie between these.
  bool reach_no_parameter = true;
};

/// The writes that these were computed from since then, with or without a graph.
std::set<WriteId> ancestors_of(const History& history, std::span<const WriteId> roots, WriteId since);

/// The first break behind parameters that have these values, and got no gradient. A mask that is computed
/// from them on the side comes second.
std::optional<Break> find_break(const History& history, const std::set<WriteId>& values,
                                const Losses& losses);

}  // namespace culprit::probes::untrained_parameter
