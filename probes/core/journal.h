// What a watched process is doing, in memory that it shares with the supervisor. Writing it takes no system
// call, and it can still be read when the process is stuck or dead. Nothing in it grows with the run's
// length.
#pragma once

#include <array>
#include <atomic>
#include <span>
#include <string_view>

#include "probes/core/python_layout.h"
#include "probes/core/rank_facts.h"

namespace culprit::probes {

struct Journal {
  static constexpr std::string_view kName = "culprit-journal-";  ///< Its file's, before the process's id.
  static constexpr int kGroups = 256, kCollectives = 4096, kWaypoints = 4096, kReplicas = 4;
  static constexpr int kChecksums = 16, kNorms = 2048, kBatches = 8;

  struct Collective {
    std::int64_t step, elements;
    std::array<std::int64_t, 6> shape;
    std::int32_t group, waypoint, root, axes;
    std::array<char, 16> op, dtype;
  };
  struct Group {
    std::int64_t collectives;
    double destroyed_at;  ///< Unix seconds, or 0.
  };
  struct Checksum {
    ChecksumMoment moment;
    std::int32_t parameters;  ///< 0 in a place that is unused.
    std::array<float, kNorms> norms;
  };
  struct Replica {
    std::int64_t number;  ///< From 1: that of the one that has this place now.
    std::int64_t averagings;
    std::array<Checksum, kChecksums> checksums;
  };
  /// The part that must be read whole.
  struct Exchanges {
    std::int64_t count;  ///< Of collectives, of which the ring has the last.
    std::array<Collective, kCollectives> ring;
    std::array<Group, kGroups> groups;
    std::array<Replica, kReplicas> replicas;
    std::array<std::uint64_t, kBatches> batches;  ///< Digests of the first that it trained on, or 0.
    double finished_at;                           ///< When the program came to its end with no error, or 0.
    bool receives_from_any;                       ///< It has received without naming the sender.
  };

  CulpritPythonLayout python;
  std::atomic<std::uint64_t> pulse;    ///< Grows with whatever the program does with PyTorch.
  std::atomic<std::uint64_t> version;  ///< Of `exchanges`. It is odd during a change.
  std::atomic<std::size_t> text_size;
  Exchanges exchanges;
  std::array<Visits, kWaypoints> visits;
  std::array<char, 4 << 20> text;  ///< What the numbers above stand for: a line of JSON for each definition.
};

class JournalWriter {
 public:
  /// Gives this process an empty journal. Without memory to share, it is one that nobody reads.
  void open(const CulpritPythonLayout& python, const std::vector<std::string>& library_folders);

  void beat() { journal_->pulse.store(++pulse_, std::memory_order_relaxed); }
  Visits& visits(std::int32_t waypoint) { return journal_->visits[waypoint]; }
  const Journal::Exchanges& exchanges() const { return journal_->exchanges; }

  void change(const auto& edit) {
    ++journal_->version;
    edit(journal_->exchanges);
    ++journal_->version;
  }

  // A later definition with the same number replaces an earlier. Each is false if there is no room for it.
  bool define(std::int64_t number, const Waypoint& waypoint);
  bool define(std::int64_t number, const GroupFacts& group);
  bool define(std::int64_t number, const ReplicaFacts& replica);

 private:
  bool append(const std::string& line);

  Journal* journal_ = nullptr;
  std::uint64_t pulse_ = 0;
};

}  // namespace culprit::probes
