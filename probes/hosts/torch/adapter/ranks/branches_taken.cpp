// What Waypoints does seldom: once for a line or a batch, or only to report.
#include "torch_host.h"

namespace culprit::probes::adapter {

WaypointId Waypoints::define(const UserStack& stack) {
  Known known{.stack = stack};
  Waypoint waypoint;
  const auto whole_line = [&](const Line& in, int number) {
    return host_.sites.line_at(Place(in.file, number, -1, -1));
  };
  for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) {
    using Found = std::vector<std::tuple<int, int, std::int64_t>>;
    const bool is_running = frame->code != frame->line;
    for (const auto& [kind, number, arm] :
         is_running ? host_.program.ask<Found>("branches.branches_to", place_of(frame->line)) : Found()) {
      const BranchTaken& branch = known.branches.emplace_back(
          BranchTaken{static_cast<Branch::Kind>(kind), whole_line(*frame->line, number), arm});
      waypoint.branches.push_back({branch.kind, host_.describe_line(branch.line), arm});
    }
    waypoint.stack.push_back(host_.describe_line(whole_line(*frame->line, frame->line->number)));
  }
  if (!host_.journal.define(std::ssize(known_), waypoint)) return kNoWaypoint;
  known_.push_back(std::move(known));
  return static_cast<WaypointId>(known_.size() - 1);
}

void Waypoints::note_batch(const CallSite& site, std::int64_t reading) {
  Visits& loop = visits(visit(site.line));
  loop.fetches = true;
  if (reading <= last_reading_) return;
  last_reading_ = reading;
  loop.batches = host_.program.ask<std::int64_t>("ranks.batches_in", reading);
}

Handle Waypoints::caller_of_model(WaypointId waypoint) const {
  if (waypoint == kNoWaypoint) return nullptr;
  const UserStack& stack = known_[waypoint].stack;
  const auto* method = std::ranges::find_if(stack, &UserFrame::is_method_of_module);
  const auto* caller = std::find_if_not(method, stack.end(), std::mem_fn(&UserFrame::is_method_of_module));
  return caller != stack.end() ? caller->line : stack.front().line;
}

bool Waypoints::is_in_round(WaypointId waypoint) const {
  return host_.journal.visits(waypoint).last_round == round_;
}

Handle Waypoints::branch_left_out(WaypointId expected) const {
  WaypointId missing = expected;
  for (WaypointId each = 0; expected == kNoWaypoint && each < std::ssize(known_); ++each) {
    const Visits& visits = host_.journal.visits(each);
    if (known_[each].builds_graph && visits.last_round == round_ - 1 && missing == kNoWaypoint)
      missing = each;
  }
  if (missing == kNoWaypoint) return nullptr;

  const std::vector<BranchTaken>& branches = known_[missing].branches;
  auto passed = branches.begin();
  for (WaypointId each = 0; each < std::ssize(known_); ++each) {
    if (is_in_round(each))
      passed = std::max(passed, std::ranges::mismatch(branches, known_[each].branches).in1);
  }
  const auto is_choice = [](const BranchTaken& branch) { return branch.kind != Branch::Kind::Loop; };
  if (const auto first = std::find_if(passed, branches.end(), is_choice); first != branches.end())
    return first->line;
  // The line has run, but for other parameters, as in a loop over experts.
  return passed == branches.end() && !branches.empty() && is_choice(branches.back()) ? branches.back().line
                                                                                     : nullptr;
}

}  // namespace culprit::probes::adapter
