// Counts how often a rank comes by each of the user's lines, from which the supervisor can tell where two
// ranks have parted.
#pragma once

#include "call.h"
#include "probes/core/rank_facts.h"
#include "sites.h"

namespace culprit::probes::adapter {

/// A waypoint's number in the journal.
using WaypointId = std::int32_t;
inline constexpr WaypointId kNoWaypoint = -1;

class Waypoints {
 public:
  explicit Waypoints(TorchHost& host) : host_(host) {}

  /// Where a call is. It is a new visit if the last call was elsewhere, or the line has begun again.
  WaypointId pass(const Call& call);
  /// Where this thread is, and always a new visit. A batch has its own line `beneath` the stack.
  WaypointId visit(Handle beneath = nullptr);
  /// `reading` is the number of the DataLoader's iterator.
  void note_batch(const CallSite& site, std::int64_t reading);
  void end_round() { ++round_; }
  std::int64_t round() const { return round_; }

  /// Those of kNoWaypoint are kept nowhere.
  Visits& visits(WaypointId waypoint);

  /// The line that called into a model, on the way to a waypoint. May be null.
  Handle caller_of_model(WaypointId waypoint) const;
  /// The statement that has kept this round from a line that earlier rounds built their graphs with. Given
  /// the line that should have run, it looks only there. May be null.
  Handle branch_left_out(WaypointId expected) const;

 private:
  struct BranchTaken {
    Branch::Kind kind;
    const Line* line;
    std::int64_t arm;

    bool operator==(const BranchTaken&) const = default;
  };
  struct Known {
    UserStack stack;
    std::vector<BranchTaken> branches;
    int in_round = 0, in_last_round = 0;
    bool builds_graph = false;
  };

  WaypointId find(Handle beneath);
  WaypointId define(const UserStack& stack);
  void count(WaypointId waypoint);
  bool is_in_round(WaypointId waypoint) const;

  TorchHost& host_;
  ska::flat_hash_map<std::size_t, WaypointId> by_stack_;
  std::vector<Known> known_;
  Visits nowhere_{};
  std::pair<Handle, Handle> last_lines_;
  std::pair<Handle, const Op*> first_call_;  ///< Of the last visit.
  WaypointId last_ = kNoWaypoint;
  std::int64_t round_ = 0, last_reading_ = 0;
};

}  // namespace culprit::probes::adapter
