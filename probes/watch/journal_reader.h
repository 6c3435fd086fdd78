// The supervisor's side of a process's journal. It stays readable when the process has died.
#pragma once

#include <memory>

#include "probes/core/journal.h"
#include "probes/core/rank_log.h"

namespace culprit::probes::watch {

class JournalReader {
 public:
  /// Unset if the process has none, or none yet.
  static std::optional<JournalReader> of(pid_t pid);

  std::uint64_t pulse() const { return journal_->pulse; }
  const CulpritPythonLayout& python() const { return journal_->python; }
  bool has_finished() const { return journal_->exchanges.finished_at != 0; }
  /// 0 unless it had the time to say so.
  double failed_at() const { return journal_->exchanges.failed_at; }

  /// Takes in the definitions that are new, which the questions below need.
  void catch_up();
  /// Unset unless it has joined a process group.
  std::optional<std::int64_t> rank() const;
  /// The key of its first group, which is that of its whole job.
  std::string job() const { return groups_.empty() ? "" : groups_.begin()->second.key; }
  bool is_users(const std::string& file) const;

  struct Snapshot {
    RankLog log;
    RankDetails details;
    GroupLog* last_used = nullptr;  ///< Among the log's groups.
  };
  /// A group counts as left only if that was before `until`. Unset if the process was changing its journal
  /// at each try.
  std::optional<Snapshot> snapshot(double until) const;

 private:
  explicit JournalReader(std::shared_ptr<const Journal> journal) : journal_(std::move(journal)) {}

  std::shared_ptr<const Journal> journal_;
  std::size_t text_read_ = 0;
  std::vector<std::string> library_folders_;
  std::map<std::int64_t, Waypoint> waypoints_;
  std::map<std::int64_t, GroupFacts> groups_;
  std::map<std::int64_t, ReplicaFacts> replicas_;
};

}  // namespace culprit::probes::watch
