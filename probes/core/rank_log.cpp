#include "probes/core/rank_log.h"

#include <map>

#include "probes/core/wording.h"

namespace culprit::probes {
namespace {

/// The ranks of a job meet before their first collective, so there is a moment at which all have started
/// and none has written its last log. Two jobs at once may have one key too, and then neither is judged.
void add_jobs(Group members, std::vector<Group>& groups) {
  std::ranges::sort(members, {}, [](const Member& member) { return member.log->started; });
  const auto rank_of = [](const Member& member) { return member.group->own_rank; };
  for (auto first = members.begin(), end = first; first != members.end(); first = end) {
    for (double last = first->log->updated;
         end == first || (end != members.end() && end->log->started <= last); ++end)
      last = std::min(last, end->log->updated);
    Group group(first, end);
    std::ranges::sort(group, {}, rank_of);
    if (std::ranges::adjacent_find(group, {}, rank_of) == group.end()) groups.push_back(std::move(group));
  }
}

template <class T>
const T* element_of(const std::vector<T>& items, std::int64_t index) {
  return index >= 0 && index < std::ssize(items) ? &items[index] : nullptr;
}

}  // namespace

std::string text_of(const Collective& collective) {
  const std::string tensor = collective.dtype + (collective.elements ? " " + text_of(collective.shape) : "");
  return collective.op + phrase(" of {}", tensor) + phrase(" with root {}", collective.root);
}

const Collective* GroupLog::at(std::int64_t index) const {
  const std::int64_t* kind = element_of(latest, index - first_known());
  return kind != nullptr ? element_of(kinds, *kind) : nullptr;
}

std::optional<std::int64_t> GroupLog::step_at(std::int64_t index) const {
  const std::int64_t* step = element_of(steps, index - first_known());
  return step != nullptr ? std::optional(*step) : std::nullopt;
}

const RankDetails::Visited* RankDetails::waypoint(std::int64_t number) const {
  const Visited* found = element_of(waypoints, number);
  return found != nullptr && !found->stack.empty() ? found : nullptr;
}

RankDetails::Replica Copy::details() const {
  for (const RankDetails::Replica& each : log->details().replicas) {
    if (each.group == replica->group && each.made_after == replica->made_after) return each;
  }
  return {};
}

std::vector<Group> groups_among(std::span<const RankLog> logs) {
  std::map<std::string_view, Group> by_key;
  for (const RankLog& log : logs) {
    for (const GroupLog& group : log.groups) by_key[group.key].push_back({&log, &group});
  }
  std::vector<Group> groups;
  for (auto& [key, members] : by_key) add_jobs(std::move(members), groups);
  return groups;
}

std::vector<std::vector<Copy>> replicas_among(std::span<const Group> groups) {
  std::vector<std::vector<Copy>> replicas;
  for (const Group& group : groups) {
    std::map<std::int64_t, std::vector<Copy>> by_birth;
    for (const Member& member : group) {
      for (const ReplicaLog& replica : member.log->replicas) {
        if (replica.group == member.group->number)
          by_birth[replica.made_after].push_back({member.log, &replica});
      }
    }
    for (auto& [birth, copies] : by_birth) replicas.push_back(std::move(copies));
  }
  return replicas;
}

std::string ranks_text(const std::vector<std::int64_t>& ranks, std::string_view noun) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] - 1 == ranks[last]) ++last;
    if (last == first + 1) last = first;
    runs.push_back(text_of(ranks[first]) + (last > first ? "-" + text_of(ranks[last]) : ""));
  }
  const char* plural = ranks.size() == 1 ? "" : noun.ends_with('s') ? "es" : "s";
  return ranks.empty() ? "" : fmt::format("{}{} {}", noun, plural, listing(runs, 6));
}

}  // namespace culprit::probes
