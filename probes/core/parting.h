// Finds the statement at which two ranks took different ways, from how often each came by its lines.
#pragma once

#include "probes/core/rank_log.h"

namespace culprit::probes {

struct Parting {
  /// The surest first.
  enum class Kind : std::uint8_t {
    Skip,     ///< The other rank went round its loop once more without coming here.
    Loader,   ///< Its loader is shorter.
    Untaken,  ///< It has never been inside this branch.
    Branch,   ///< It has been inside less often.
    Loop,     ///< It went round less often.
  };

  Kind kind;
  Site site;
  std::optional<std::int64_t> step;
  std::optional<std::int64_t> batches, other_batches;  ///< Of the two loaders.
};

constexpr Names names_of(Parting::Kind /*kind*/) { return {"skip", "loader", "untaken", "branch", "loop"}; }

/// Two ranks, of which the first has been somewhere more often than the second.
class Ways {
 public:
  using Visited = RankDetails::Visited;

  Ways(const RankDetails& own, const RankDetails& other);

  /// The other rank's visits to one of the first's waypoints.
  const Visits& other_visits(const Waypoint& waypoint) const;
  /// Unset if no statement of the user's stands between the lines that both ran and this one.
  std::optional<Parting> parting_before(const Visited& goal) const;

 private:
  std::optional<Parting> shorter_loader(const Visited& goal, bool needs_lengths) const;

  const RankDetails &own_, &other_;
  std::map<std::string, const Visits*> others_;  ///< By stack.
};

/// Whether they lie in different arms of one `if`.
bool are_alternatives(const Waypoint& one, const Waypoint& other);

}  // namespace culprit::probes
