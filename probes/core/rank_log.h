// A rank's journal as it stood at one moment, and how the logs of a job fit together. A log may be older
// than another, so all that a rule concludes from them must hold however late each one is.
#pragma once

#include <functional>

#include "probes/core/evidence.h"
#include "probes/core/history.h"
#include "probes/core/rank_facts.h"

namespace culprit::probes {

constexpr Names names_of(Branch::Kind /*kind*/) { return {"condition", "loop", "jump", "handler"}; }
constexpr Names names_of(Unreduced /*why*/) { return {"bypassed", "no-sync", "spent", "checkpoint"}; }

struct Collective {
  std::string op, dtype;  ///< Ops that can pair up have one name: "all_gather".
  Shape shape;
  std::optional<std::int64_t> elements;  ///< Set if all ranks must agree on it.
  std::optional<std::int64_t> root;
  std::int64_t waypoint = -1;

  bool pairs_with(const Collective& other) const {
    return op == other.op && dtype == other.dtype && elements == other.elements && root == other.root;
  }
  bool operator==(const Collective&) const = default;

  void fields(auto&& field) {
    field("op", op, "");
    field("dtype", dtype, "");
    field("shape", shape, "");
    field("elements", elements, "");
    field("root", root, "");
    field("waypoint", waypoint, "");
  }
};

/// "all_reduce of float32 [8, 3]"
std::string text_of(const Collective& collective);

struct GroupLog : GroupFacts {
  std::int64_t number = 0, count = 0;
  std::vector<Collective> kinds;
  std::vector<std::int64_t> latest, steps;  ///< Of its last collectives: each one's kind, and its step.
  bool was_left = false;                    ///< The rank will never call another, and has not failed.
  bool is_awaited = false;                  ///< The rank has stalled inside the last one.

  std::int64_t first_known() const { return count - std::ssize(latest); }
  /// Null if it is too old, or has not been called.
  const Collective* at(std::int64_t index) const;
  std::optional<std::int64_t> step_at(std::int64_t index) const;

  void fields(auto&& field) {
    GroupFacts::fields(field);
    field("number", number, "");
    field("count", count, "");
    field("kinds", kinds, "");
    field("latest", latest, "");
    field("steps", steps, "");
    field("was_left", was_left, "");
    field("is_awaited", is_awaited, "");
  }
};

struct ReplicaLog {
  struct Checksum : ChecksumMoment {
    std::string digest;

    void fields(auto&& field) {
      ChecksumMoment::fields(field);
      field("digest", digest, "");
    }
  };

  std::int64_t group = 0, made_after = 0, averagings = 0;
  std::vector<Checksum> checksums;  ///< Oldest first.

  void fields(auto&& field) {
    field("group", group, "");
    field("made_after", made_after, "");
    field("averagings", averagings, "");
    field("checksums", checksums, "");
  }
};

/// The larger part of a log, which is needed only to explain a fault, and only of a few ranks.
/// It may be newer than the rest.
struct RankDetails {
  struct Visited : Waypoint {
    Visits visits{};

    void fields(auto&& field) {
      Waypoint::fields(field);
      field("visits", visits, "");
    }
  };
  struct Norms {
    std::int64_t round = 0;
    std::vector<double> values;

    void fields(auto&& field) {
      field("round", round, "");
      field("values", values, "");
    }
  };
  struct Replica : ReplicaFacts {
    std::vector<Norms> norms;  ///< Behind each checksum.

    void fields(auto&& field) {
      ReplicaFacts::fields(field);
      field("norms", norms, "");
    }
  };

  std::vector<Visited> waypoints;
  std::vector<Replica> replicas;

  /// Null for one that there was no room for.
  const Visited* waypoint(std::int64_t number) const;

  void fields(auto&& field) {
    field("waypoints", waypoints, "");
    field("replicas", replicas, "");
  }
};

struct RankLog {
  std::int64_t rank = 0;
  double started = 0, updated = 0;  ///< Unix seconds, by its own machine's clock.
  bool has_ended = false;
  bool receives_from_any = false;
  std::vector<GroupLog> groups;
  std::vector<ReplicaLog> replicas;
  std::vector<std::string> batches;  ///< Digests of the first that it trained on, where they are known.
  /// Not a field. It reads them on the first call.
  std::function<const RankDetails&()> details;

  void fields(auto&& field) {
    field("rank", rank, "");
    field("started", started, "");
    field("updated", updated, "");
    field("has_ended", has_ended, "");
    field("receives_from_any", receives_from_any, "");
    field("groups", groups, "");
    field("replicas", replicas, "");
    field("batches", batches, "");
  }
};

/// One rank's part in a group.
struct Member {
  const RankLog* log;
  const GroupLog* group;
};
/// Those whose logs are at hand, by rank.
using Group = std::vector<Member>;

/// Tells apart the jobs that have used one folder or one port in turn.
std::vector<Group> groups_among(std::span<const RankLog> logs);

/// One rank's copy of a replica.
struct Copy {
  const RankLog* log;
  const ReplicaLog* replica;

  RankDetails::Replica details() const;
};

/// For each replica, its copies by rank.
std::vector<std::vector<Copy>> replicas_among(std::span<const Group> groups);

/// "rank 3", or "ranks 0-2, 5 and 7". They are in order.
std::string ranks_text(const std::vector<std::int64_t>& ranks, std::string_view noun = "rank");

/// Some ranks that have called the same collectives, for a report to set beside the others.
struct Lane {
  struct Call {
    std::string collective;
    std::optional<Site> site;

    void fields(auto&& field) {
      field("collective", collective, "Its op, dtype and shape, or what the ranks did instead");
      field("site", site, "Its line");
    }
  };

  std::vector<std::int64_t> ranks;
  std::vector<Call> calls;

  void fields(auto&& field) {
    field("ranks", ranks, "Those that agree");
    field("calls", calls, "Their last few collectives. The lanes differ in the last");
  }
};

}  // namespace culprit::probes
