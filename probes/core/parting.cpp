#include "probes/core/parting.h"

#include <filesystem>

namespace culprit::probes {
namespace {

using Visited = RankDetails::Visited;

/// Nodes may keep the program in different folders.
std::string key_of(const Waypoint& waypoint) {
  std::string key;
  for (const Site& site : waypoint.stack)
    key += std::filesystem::path(site.file).filename().string() + ':' + std::to_string(site.line) + ' ';
  return key;
}

bool same_statement(const Branch& one, const Branch& other) {
  return one.kind == other.kind && one.site.line == other.site.line && one.site.source == other.site.source;
}

bool same_way(const Branch& one, const Branch& other) {
  return same_statement(one, other) && one.arm == other.arm;
}

/// Whether every way to `goal` leads past it.
bool leads_to(const Waypoint& waypoint, const Waypoint& goal) {
  const auto [own, later] = std::ranges::mismatch(waypoint.stack, goal.stack, {}, &Site::line, &Site::line);
  return std::ranges::mismatch(waypoint.branches, goal.branches, same_way).in1 == waypoint.branches.end() &&
         (own == waypoint.stack.end() || later == goal.stack.end() || own->line < later->line);
}

/// The innermost line of a loader's waypoint is only where to show it.
bool is_fed_by(Waypoint loader, const Waypoint& goal) {
  loader.stack.pop_back();
  return leads_to(loader, goal);
}

/// For each number of branches passed, the first line that a rank came to.
std::map<std::size_t, const Visited*> way_to(const Waypoint& goal, const RankDetails& rank) {
  std::map<std::size_t, const Visited*> way;
  for (const Visited& waypoint : rank.waypoints) {
    if (waypoint.stack.empty()) continue;
    const bool fetches = waypoint.visits.fetches;
    if (!(fetches ? is_fed_by(waypoint, goal) : leads_to(waypoint, goal))) continue;
    const Visited*& first = way[waypoint.branches.size()];
    // A loader counts a loop's turns better than any op, unless it is a library's, with no loop to be seen.
    const bool is_in_loop = std::ranges::any_of(waypoint.branches, [&](const Branch& branch) {
      return branch.site.line == waypoint.stack.back().line;
    });
    if (first == nullptr || (fetches && is_in_loop)) first = &waypoint;
  }
  return way;
}

/// How many of the branches before a line cannot have parted the ranks. `absent` has never been at that line,
/// but may have been at others inside the same branches.
std::size_t passed_by_both(const Visited* before, const Visited& line, const RankDetails* absent) {
  const std::vector<Branch>& branches = line.branches;
  auto passed = branches.begin() + (before != nullptr ? std::ssize(before->branches) : 0);
  if (absent != nullptr) {
    for (const Visited& other : absent->waypoints)
      passed = std::max(passed, std::ranges::mismatch(branches, other.branches, same_way).in1);
  } else if (before == nullptr) {
    passed =
        std::ranges::find(branches, Branch::Kind::Loop, &Branch::kind);  // Both have come inside the rest.
  }
  return passed - branches.begin();
}

/// No op ran between these, so the visits cannot tell which of them it was. Null if a loop is likelier.
const Branch* choice_among(std::span<const Branch> branches, bool is_untaken) {
  const auto names_a_rank = [](const Branch& branch) {
    const auto has = [&](const char* word) { return branch.site.source.find(word) != std::string::npos; };
    return branch.kind != Branch::Kind::Loop &&
           std::ranges::any_of(std::array{"rank", "RANK", "is_main", "is_master", "_zero"}, has);
  };
  if (const auto named = std::ranges::find_if(branches, names_a_rank); named != branches.end() && is_untaken)
    return &*named;
  bool is_outside_loop = false;
  for (auto branch = branches.rbegin(); branch != branches.rend(); ++branch) {
    if (branch->kind == Branch::Kind::Loop) {
      is_outside_loop = true;
    } else if (!is_outside_loop || is_untaken || branch->kind == Branch::Kind::Jump) {
      return &*branch;
    }
  }
  return nullptr;
}

}  // namespace

Ways::Ways(const RankDetails& own, const RankDetails& other) : own_(own), other_(other) {
  for (const Visited& waypoint : other.waypoints) others_.emplace(key_of(waypoint), &waypoint.visits);
}

const Visits& Ways::other_visits(const Waypoint& waypoint) const {
  static constexpr Visits kNone{};
  const auto found = others_.find(key_of(waypoint));
  return found != others_.end() ? *found->second : kNone;
}

std::optional<Parting> Ways::shorter_loader(const Visited& goal, bool needs_lengths) const {
  for (const Visited& loop : own_.waypoints) {
    const Visits &own = loop.visits, &other = other_visits(loop);
    if (!own.fetches || loop.stack.empty() || other.count == 0 || !is_fed_by(loop, goal)) continue;
    if (own.batches > other.batches && other.batches > 0)
      return Parting{Parting::Kind::Loader, loop.stack.back(), {}, own.batches, other.batches};
    if (!needs_lengths && own.count > other.count) return Parting{Parting::Kind::Loop, loop.stack.back()};
  }
  return std::nullopt;
}

std::optional<Parting> Ways::parting_before(const Visited& goal) const {
  // The last line on the way that the other rank kept up with, and the first that it did not.
  const Visited *before = nullptr, *after = &goal;
  for (const auto& [depth, waypoint] : way_to(goal, own_)) {
    if (other_visits(*waypoint).count < waypoint->visits.count) {
      after = waypoint;
      break;
    }
    before = waypoint;
  }
  const bool is_untaken = other_visits(*after).count == 0;
  const auto between =
      std::span(after->branches).subspan(passed_by_both(before, *after, is_untaken ? &other_ : nullptr));

  const Branch* choice = choice_among(between, is_untaken);
  const std::int64_t repeated = before != nullptr ? other_visits(*before).repeated_in_step : 0;
  if (choice != nullptr && repeated > 0 && repeated != before->visits.repeated_in_step)
    return Parting{Parting::Kind::Skip, choice->site, repeated - 1};
  if (std::optional<Parting> loader = shorter_loader(goal, /*needs_lengths=*/true)) return loader;
  if (choice != nullptr && is_untaken)
    return Parting{Parting::Kind::Untaken, choice->site, after->visits.first_step};
  if (choice != nullptr) return Parting{Parting::Kind::Branch, choice->site};
  if (std::optional<Parting> loader = shorter_loader(goal, /*needs_lengths=*/false)) return loader;
  if (between.empty()) return std::nullopt;
  return Parting{Parting::Kind::Loop, between.back().site};
}

bool are_alternatives(const Waypoint& one, const Waypoint& other) {
  const auto [first, second] = std::ranges::mismatch(one.branches, other.branches, same_way);
  return first != one.branches.end() && second != other.branches.end() && same_statement(*first, *second) &&
         first->kind == Branch::Kind::Condition;
}

}  // namespace culprit::probes
