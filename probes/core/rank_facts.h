// What a rank tells of itself, for the rules that compare ranks. Fields are listed as for evidence.
#pragma once

#include <cmath>
#include <vector>

#include "probes/core/site.h"

namespace culprit::probes {

/// A statement that decides whether a line runs.
struct Branch {
  enum class Kind : std::uint8_t {
    Condition,  ///< An `if` or a `case` around the line.
    Loop,
    Jump,     ///< An `if` with a `continue`, a `break` or a `return`.
    Handler,  ///< An `except`, which takes what an earlier statement raised.
  };

  Kind kind = Kind::Condition;
  Site site;
  std::int64_t arm = 0;  ///< Tells the ways through one statement apart.

  void fields(auto&& field) {
    field("kind", kind, "");
    field("site", site, "");
    field("arm", arm, "");
  }
};

/// A line of the user's that does something with PyTorch, reached by one chain of calls.
struct Waypoint {
  std::vector<Site> stack;       ///< The user's lines, outermost first.
  std::vector<Branch> branches;  ///< On the way to it, in the order in which they are passed.

  void fields(auto&& field) {
    field("stack", stack, "");
    field("branches", branches, "");
  }
};

/// How a rank has come by a waypoint. A round ends with each backward(). It starts as zeros, in a journal.
struct Visits {
  std::int64_t count, rounds;
  std::int64_t first_round, last_round, first_step;
  std::int64_t repeated_in_step;  ///< From 1: the last whose round came by more often than the one before.
  std::int64_t group;             ///< From 1: that of its last collective.
  std::int64_t batches;           ///< The length of its loader, if it fetches from one that has a length.
  bool fetches, writes_weights, writes_noise;

  /// Between its first visit and its last. Unlike `rounds`, this does not depend on when it is read.
  std::int64_t rounds_missed() const { return count == 0 ? 0 : last_round - first_round + 1 - rounds; }

  void fields(auto&& field) {
    field("count", count, "");
    field("rounds", rounds, "");
    field("first_round", first_round, "");
    field("last_round", last_round, "");
    field("first_step", first_step, "");
    field("repeated_in_step", repeated_in_step, "");
    field("group", group, "");
    field("batches", batches, "");
    field("fetches", fetches, "");
    field("writes_weights", writes_weights, "");
    field("writes_noise", writes_noise, "");
  }
};

/// A process group. What one rank sends to another counts as a group of those two.
struct GroupFacts {
  std::string key;  ///< The same on all of its ranks.
  std::vector<std::int64_t> ranks;
  std::int64_t own_rank = 0;
  bool is_pair = false;  ///< Then the sender comes first.

  void fields(auto&& field) {
    field("key", key, "");
    field("ranks", ranks, "");
    field("own_rank", own_rank, "");
    field("is_pair", is_pair, "");
  }
};

/// Why a backward() left a replica's gradients as they were on this rank.
enum class Unreduced : std::uint8_t {
  Bypassed,  ///< Its forward did not go through the wrapper.
  NoSync,
  Spent,       ///< Its forward had been used by an earlier backward(), or a hook reduced over other ranks.
  Checkpoint,  ///< A reentrant checkpoint added to them when the reduction was over.
};

/// Parameters of which each rank of a group has a copy: those of a DistributedDataParallel, or those whose
/// gradients the program reduces itself.
struct ReplicaFacts {
  struct Parameter {
    std::string name;
    bool is_reduced = true;
    std::optional<Site> made_at;

    void fields(auto&& field) {
      field("name", name, "");
      field("is_reduced", is_reduced, "");
      field("made_at", made_at, "");
    }
  };

  std::int64_t group = 0, made_after = 0;  ///< Its group's number, and how many collectives that had run.
  bool is_wrapped = true;
  Site made_at;
  std::vector<Parameter> parameters;  ///< In the order of a checksum's norms.
  /// The first update from gradients that were not reduced, and the line behind that.
  std::optional<Unreduced> unreduced;
  std::optional<Site> unreduced_at;
  std::optional<Site> fetched_at, updated_at;
  std::optional<Site> rate_set_at;  ///< The last step of a schedule.

  void fields(auto&& field) {
    field("group", group, "");
    field("made_after", made_after, "");
    field("is_wrapped", is_wrapped, "");
    field("made_at", made_at, "");
    field("parameters", parameters, "");
    field("unreduced", unreduced, "");
    field("unreduced_at", unreduced_at, "");
    field("fetched_at", fetched_at, "");
    field("updated_at", updated_at, "");
    field("rate_set_at", rate_set_at, "");
  }
};

/// A checksum is taken at the end of a backward(). Steps can differ between ranks for good reasons, so the
/// moment that ranks have in common is told by the first two of these.
struct ChecksumMoment {
  std::int64_t collectives;    ///< Of the replica's group.
  std::int64_t local_updates;  ///< Since gradients were last reduced.
  std::int64_t round, step;
  double rate;  ///< The largest of its last update, or NaN.

  void fields(auto&& field) {
    field("collectives", collectives, "");
    field("local_updates", local_updates, "");
    field("round", round, "");
    field("step", step, "");
    field("rate", rate, "");
  }
};

}  // namespace culprit::probes
