// Ranks disagree on their next collective, or one has left while others wait for it.
#include "probes/core/parting.h"
#include "probes/core/rule.h"

namespace culprit::probes::collective_mismatch {
namespace {

constexpr std::int64_t kCallsShown = 4;
constexpr std::size_t kMostLanes = 4;
/// Stands in a lane in place of the collective that its ranks never called.
constexpr const char* kHasLeft = "has left";

enum class Differs : std::uint8_t { Op, Shape, Dtype, Root, Left, Order };
constexpr Names names_of(Differs /*what*/) { return {"op", "shape", "dtype", "root", "left", "order"}; }

struct Evidence {
  std::optional<Differs> differs;
  std::optional<std::int64_t> collective, group_size;
  std::vector<Lane> lanes;
  std::optional<Parting::Kind> parting;
  std::optional<std::int64_t> passed_by, batches, other_batches;

  void fields(auto&& field) {
    field("differs", differs,
          "What the ranks disagree on. With `left` one calls no more, and with `order` each waits in another "
          "group");
    field("collective", collective, "How many collectives of the group came before the first that differs");
    field("group_size", group_size, "The number of ranks in that group");
    field("lanes", lanes, "The ranks, by what they did");
    field("parting", parting,
          "What the cause is: a statement by which a rank skips a batch, a shorter loader, a branch that "
          "a rank never takes or takes less often, or a loop. Without it, the cause is only the collective");
    field("passed_by", passed_by, "A rank that left a collective out there");
    field("batches", batches, "The length of the longer loader");
    field("other_batches", other_batches, "The length of the shorter one");
  }
  Severity severity() const { return Severity::Error; }

  static std::optional<Incident> compare(std::span<const Group> groups);
};

/// Ranks that do the same, by way of the first of them.
struct Side {
  Member member;
  std::int64_t index;  ///< Of the collective in dispute.
  std::vector<std::int64_t> ranks;

  const Collective* call() const { return member.group->at(index); }
};

Differs difference_of(const Collective* one, const Collective* other) {
  if (one == nullptr || other == nullptr) return Differs::Left;
  if (one->op != other->op) return Differs::Op;
  if (one->dtype != other->dtype) return Differs::Dtype;
  return one->root != other->root ? Differs::Root : Differs::Shape;
}

/// The first place at which it is certain that the members do not do the same.
std::optional<std::int64_t> first_dispute(const Group& group) {
  const Member& furthest =
      *std::ranges::max_element(group, {}, [](const Member& each) { return each.group->count; });
  const GroupLog& longest = *furthest.group;
  std::int64_t first = longest.count;
  for (const auto& [log, own] : group) {
    // A message may be posted and never waited for, and a receiver may take it from whoever comes.
    const bool is_missed = !own->is_pair || (!longest.was_left && !log->receives_from_any &&
                                             (longest.is_awaited || furthest.log->has_ended));
    if (own->was_left && is_missed) first = std::min(first, own->count);
    for (std::int64_t i = std::max(own->first_known(), longest.first_known());
         !own->is_pair && i < std::min(own->count, first); ++i) {
      if (own->at(i) != nullptr && longest.at(i) != nullptr && !own->at(i)->pairs_with(*longest.at(i)))
        first = i;
    }
  }
  return longest.at(first) != nullptr ? std::optional(first) : std::nullopt;
}

std::vector<Side> sides_at(const Group& group, std::int64_t index) {
  std::vector<Side> sides;
  for (const Member& member : group) {
    const Collective* call = member.group->at(index);
    if (call == nullptr && !(member.group->was_left && member.group->count == index)) continue;
    auto side = std::ranges::find_if(sides, [&](const Side& each) {
      return call == nullptr || each.call() == nullptr ? call == each.call() : call->pairs_with(*each.call());
    });
    if (side == sides.end()) side = sides.insert(side, {member, index});
    side->ranks.push_back(member.log->rank);
  }
  std::ranges::stable_sort(sides, std::greater(), [](const Side& side) { return side.ranks.size(); });
  return sides;
}

/// Ranks that are each stuck in a collective which the next has yet to call.
std::vector<Side> find_circle(std::span<const Group> groups) {
  std::map<const RankLog*, std::pair<Member, const RankLog*>> waits;
  for (const Group& group : groups) {
    const auto is_stuck = [](const Member& each) {
      return std::ranges::any_of(each.log->groups, &GroupLog::is_awaited);
    };
    const Member* last = nullptr;
    for (const Member& member : group) {
      if (is_stuck(member) && (last == nullptr || member.group->count < last->group->count)) last = &member;
    }
    for (const Member& member : group) {
      if (member.group->is_awaited && last != nullptr && last->group->count < member.group->count &&
          !(member.group->is_pair && last->log->receives_from_any)) {
        waits.emplace(member.log, std::pair(member, last->log));
      }
    }
  }
  while (!waits.empty()) {
    std::vector<Side> way;
    const RankLog* next = waits.begin()->first;
    for (auto wait = waits.extract(next); wait; wait = waits.extract(next)) {
      const Member member = wait.mapped().first;
      way.push_back({member, member.group->count - 1, {member.log->rank}});
      next = wait.mapped().second;
    }
    way.erase(way.begin(), std::ranges::find(way, next, [](const Side& side) { return side.member.log; }));
    std::ranges::sort(way, {}, &Side::ranks);
    if (!way.empty()) return way;
  }
  return {};
}

std::optional<Site> site_of(const Member& member, std::int64_t index) {
  const Collective* call = member.group->at(index);
  const Waypoint* waypoint = call != nullptr ? member.log->details().waypoint(call->waypoint) : nullptr;
  if (waypoint == nullptr) return std::nullopt;
  Site site = waypoint->stack.back();
  site.op = call->op;
  site.rank = member.log->rank;
  site.step = member.group->step_at(index);
  return site;
}

Lane lane_of(const Side& side) {
  Lane lane{side.ranks};
  for (std::int64_t i = side.index - kCallsShown + 1; i <= side.index; ++i) {
    if (const Collective* call = side.member.group->at(i))
      lane.calls.push_back({text_of(*call), site_of(side.member, i)});
  }
  if (side.call() == nullptr) lane.calls.push_back({kHasLeft});
  return lane;
}

/// A collective that one side has called more often than another, and where that other went past it.
struct Surplus {
  Parting parting;
  Site collective;
  std::int64_t passed_by;
  bool is_disputed;

  auto doubt() const { return std::tuple(parting.kind, !is_disputed, parting.site.line); }
};

void add_surpluses(const Side& own, const Side& other, std::vector<Surplus>& found) {
  const RankDetails &mine = own.member.log->details(), &theirs = other.member.log->details();
  const Ways ways(mine, theirs), back(theirs, mine);
  for (const RankDetails::Visited& waypoint : mine.waypoints) {
    if (waypoint.stack.empty() || waypoint.visits.group != own.member.group->number + 1 ||
        waypoint.visits.count <= ways.other_visits(waypoint).count) {
      continue;
    }
    const bool is_disputed = own.call() != nullptr && mine.waypoint(own.call()->waypoint) == &waypoint;
    // A root and the others may each have a line of their own for one collective.
    const auto answers = [&](const RankDetails::Visited& answer) {
      return answer.visits.group == other.member.group->number + 1 && are_alternatives(waypoint, answer) &&
             answer.visits.count > back.other_visits(answer).count;
    };
    if (!is_disputed && std::ranges::any_of(theirs.waypoints, answers)) continue;
    if (const std::optional<Parting> parting = ways.parting_before(waypoint))
      found.push_back({*parting, waypoint.stack.back(), other.member.log->rank, is_disputed});
  }
}

Incident incident_of(std::vector<Side> sides, Differs differs) {
  sides.resize(std::min(sides.size(), kMostLanes), sides.front());
  Evidence evidence{differs, sides[0].index, std::ssize(sides[0].member.group->ranks)};
  Incident incident{"collective-mismatch"};
  for (const Side& side : sides) {
    evidence.lanes.push_back(lane_of(side));
    if (std::optional<Site> site = site_of(side.member, side.index)) {
      site->label = ranks_text(side.ranks) + ": " + text_of(*side.call());
      incident.chain.insert(incident.chain.begin(), *site);
    }
  }
  if (!incident.chain.empty()) {
    incident.cause = incident.chain.front();
    incident.symptom = incident.chain.back();
    incident.chain.pop_back();
  }

  // At one line, the ranks have not parted. They only hold different tensors.
  std::vector<Surplus> surpluses;
  if (differs != Differs::Op && differs != Differs::Left && differs != Differs::Order &&
      same_stretch(incident.cause, incident.symptom)) {
    incident.chain.clear();
  } else {
    add_surpluses(sides[0], sides[1], surpluses);
    add_surpluses(sides[1], sides[0], surpluses);
  }
  if (!surpluses.empty()) {
    const Surplus& surest = *std::ranges::min_element(surpluses, {}, &Surplus::doubt);
    const Parting& parting = surest.parting;
    incident.cause = parting.site;
    incident.cause.step = parting.step;
    incident.cause.rank = evidence.passed_by = surest.passed_by;
    if (!surest.is_disputed) {
      incident.chain.insert(
          incident.chain.begin(),
          labelled(surest.collective, fmt::format("rank {} leaves this collective out", surest.passed_by)));
    }
    std::tie(evidence.parting, evidence.batches, evidence.other_batches) =
        std::tie(parting.kind, parting.batches, parting.other_batches);
  }
  incident.evidence = write_evidence(evidence);
  return incident;
}

std::optional<Incident> Evidence::compare(std::span<const Group> groups) {
  for (const Group& group : groups) {
    const std::optional<std::int64_t> index = first_dispute(group);
    const std::vector<Side> sides = index ? sides_at(group, *index) : std::vector<Side>();
    if (sides.size() > 1) return incident_of(sides, difference_of(sides[0].call(), sides[1].call()));
  }
  const std::vector<Side> circle = find_circle(groups);
  return circle.size() > 1 ? std::optional(incident_of(circle, Differs::Order)) : std::nullopt;
}

std::string doing_of(const Lane& lane) {
  const std::string last = lane.calls.empty() ? "" : lane.calls.back().collective;
  const bool is_one = lane.ranks.size() == 1;
  if (last == kHasLeft) return phrase("{} {} left", ranks_text(lane.ranks), is_one ? "has" : "have");
  return phrase("{} {} {}", ranks_text(lane.ranks), is_one ? "calls" : "call", last);
}

void explain_parting(const Evidence& evidence, Wording& wording) {
  const std::string rank = first_of({phrase("rank {}", evidence.passed_by), "a rank"});
  if (evidence.parting == Parting::Kind::Loader || evidence.parting == Parting::Kind::Loop) {
    wording.cause_label = first_of(
        {phrase("{} has {} batches here, and another {}", rank, evidence.other_batches, evidence.batches),
         rank + " goes round this loop less often"});
    wording.advise(
        "give every rank the same number of batches, as a DistributedSampler does, or run the loop under the "
        "model's join()",
        {change::JoinUnevenLoop{}});
    return;
  }
  if (evidence.parting == Parting::Kind::Untaken) {
    wording.cause_label = "the ranks part here: " + rank + " never goes this way";
    wording.advise(
        "call the collective on every rank, before this branch, and keep only the use of its result inside",
        {change::RunOnEveryRank{}, change::DecideTogether{}});
    wording.advise("to run a DistributedDataParallel on one rank alone, call its .module under no_grad()",
                   {change::CallModule{}});
    return;
  }
  wording.cause_label = "the ranks part here: " + rank + " decides otherwise than the rest";
  wording.advise("decide for all ranks at once: all_reduce the condition, and branch on the result",
                 {change::RunOnEveryRank{}, change::DecideTogether{}});
}

Wording explain(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  const auto doing = [&](std::size_t lane) {
    return lane < evidence.lanes.size() ? doing_of(evidence.lanes[lane]) : "";
  };
  Wording wording{
      .message = first_of({phrase("{}, but {}", doing(0), doing(1)), "the ranks disagree on a collective"})};
  if (evidence.differs == Differs::Order)
    wording.message = "the ranks wait for each other" + phrase(": {} while {}", doing(0), doing(1));
  for (std::size_t lane = 2; lane < evidence.lanes.size(); ++lane) wording.note(doing(lane));
  if (evidence.differs == Differs::Order) {
    wording.note("each is stuck in a call that another would answer only after its own");
    wording.advise(
        "have all ranks use their groups in one order, and of two that exchange tensors, let one send first "
        "and the other receive");
    if (evidence.parting) wording.cause_label = "the ranks part here";
    return wording;
  }
  wording.note(phrase("collectives pair up by their order alone, and these {} ranks agreed on the {} before",
                      evidence.group_size, evidence.collective));
  if (evidence.parting) {
    explain_parting(evidence, wording);
  } else if (evidence.differs == Differs::Shape) {
    wording.advise("pad the tensors to one size on all ranks, or exchange them with all_gather_object");
  } else if (evidence.differs == Differs::Dtype) {
    wording.advise("give the tensor one dtype on all ranks; a Python 0 makes an integer, and a 0.0 a float");
  } else if (evidence.differs == Differs::Root) {
    wording.advise("name the same source or destination on all ranks",
                   {change::SetArgument{"have {} send from rank 0 on all ranks",
                                        change::At::Cause,
                                        "src",
                                        "0",
                                        {},
                                        /*only_if_given=*/true}});
  } else {
    wording.note("no branch of the program's own was seen to part them, so it may lie in a library");
    wording.advise("have every rank of the group call the same collectives, in the same order");
  }
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, explain>("collective-mismatch", {});

}  // namespace culprit::probes::collective_mismatch
