#include "waypoints.h"

#include <c10/util/hash.h>

#include "torch_host.h"

namespace culprit::probes::adapter {

WaypointId Waypoints::find(Handle beneath) {
  UserStack stack = host_.sites.user_stack();
  if (beneath != nullptr) stack.insert(stack.begin(), {static_cast<const Line*>(beneath), beneath});
  std::size_t key = 0;
  for (const UserFrame& frame : stack) key = c10::get_hash(key, frame.code, frame.line->number);
  const auto known = by_stack_.find(key);
  if (known != by_stack_.end()) return known->second;
  if (stack.empty() || by_stack_.size() == Journal::kWaypoints) return kNoWaypoint;
  return by_stack_[key] = define(stack);
}

Visits& Waypoints::visits(WaypointId waypoint) {
  return waypoint != kNoWaypoint ? host_.journal.visits(waypoint) : nowhere_;
}

void Waypoints::count(WaypointId waypoint) {
  last_ = waypoint;
  if (waypoint == kNoWaypoint) return;
  Visits& visits = host_.journal.visits(waypoint);
  Known& known = known_[waypoint];
  if (visits.count == 0)
    std::tie(visits.first_round, visits.first_step) = std::pair(round_, host_.steps.now().step);
  if (visits.count++ == 0 || visits.last_round != round_) {
    ++visits.rounds;
    visits.last_round = round_;
    known.in_last_round = std::exchange(known.in_round, 0);
  }
  if (++known.in_round == known.in_last_round + 1 && visits.rounds > 1)
    visits.repeated_in_step = host_.steps.now().step + 1;
}

WaypointId Waypoints::pass(const Call& call) {
  const std::pair lines(call.site.line, call.site.entry);
  if (std::exchange(last_lines_, lines) != lines) {
    if (const WaypointId waypoint = find(nullptr); waypoint != last_) count(waypoint);
  }
  if (last_ != kNoWaypoint && !call.results.empty())
    known_[last_].builds_graph |= call.results[0].requires_grad();
  return last_;
}

WaypointId Waypoints::visit(Handle beneath) {
  last_lines_ = {};
  count(find(beneath));
  return last_;
}

}  // namespace culprit::probes::adapter
