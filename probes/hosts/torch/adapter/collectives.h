// Enters each collective in the journal as it is called, on whichever thread and stream. Ranks pair theirs
// up in that order, with every backend.
#pragma once

#include "waypoints.h"

namespace culprit::probes::adapter {

/// A group's key, its ranks, and this process's rank, as culprit_watch.ranks gives them.
using GroupTuple = std::tuple<std::string, std::vector<std::int64_t>, std::int64_t>;

/// A group's number in the journal.
using GroupId = std::int32_t;
inline constexpr GroupId kNoGroup = -1;

class Collectives {
 public:
  explicit Collectives(TorchHost& host) : host_(host) {}

  /// False for an op that is none of c10d's own.
  bool note(const Schema& schema, Arguments arguments);
  /// Those of a backward pass count as this waypoint's.
  void set_backward(WaypointId waypoint) { backward_ = waypoint; }

  GroupId number_of(const GroupTuple& group, bool is_pair = false);
  /// A rank that has never used a group can be missed in it all the same.
  void define_all_groups();
  std::int64_t count_in(GroupId group) const;
  bool uses_one_group() const;

 private:
  GroupId group_in(const c10::IValue& process_group);
  GroupId pair_in(GroupId group, std::int64_t peer, bool sends);

  TorchHost& host_;
  /// The weak reference keeps another group from getting the address.
  ska::flat_hash_map<Handle, std::pair<c10::weak_intrusive_ptr<torch::CustomClassHolder>, GroupId>>
      by_address_;
  std::map<std::string, GroupId> by_key_;
  std::vector<GroupFacts> groups_;
  WaypointId backward_ = kNoWaypoint;
};

}  // namespace culprit::probes::adapter
