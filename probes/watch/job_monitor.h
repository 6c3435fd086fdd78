// Follows the journals of a launch's processes: it publishes the logs of ranks, compares them with the other
// nodes', and notices when nothing moves any more. It never talks to the job.
#pragma once

#include "probes/watch/process_tree.h"
#include "probes/watch/rank_logs.h"
#include "probes/watch/stall.h"

namespace culprit::probes::watch {

class JobMonitor {
 public:
  struct News {
    std::vector<Compared> findings;
    Stall stall;  ///< Once for each picture, when it has lasted long enough.
    bool has_lost_logs = false;
  };

  JobMonitor(std::filesystem::path launch, double hang_after)
      : launch_(std::move(launch)), hang_after_(hang_after) {
    logs_.set_aside(launch_.parent_path());
  }

  /// Cheap enough to call many times a second. `is_ending` says that the job has been told to end.
  News look(const Processes& processes, bool is_ending);
  /// For the last time, when the job is over.
  News finish();

  bool is_stalled() const { return is_stalled_; }
  const RankLogs& logs() const { return logs_; }
  /// The one in which the job was told to end, if any.
  Stall last_stall() const;

 private:
  struct Followed {
    JournalReader journal;
    Process process;
    double started = 0, last_seen = 0;
    double trouble_at = HUGE_VAL;  ///< When another rank failed, or the job was told to end.
    bool has_ended = false;
    bool is_in_collective = false;  ///< As of the picture.
  };

  void note_failure(const Followed& failed);
  void follow(const Processes& processes, double now);
  void note_quiet(double now, News& news);
  Whereabouts picture_of(pid_t pid, const Followed& followed) const;
  void publish(double now, News& news);
  void compare(double now, bool is_last, News& news);

  std::filesystem::path launch_;
  double hang_after_;
  std::map<pid_t, Followed> followed_;
  RankLogs logs_;

  std::uint64_t pulse_ = 0;
  double began_ = 0, moved_at_ = 0;
  bool is_ending_ = false, has_rank_zero_ = false, has_ranks_ = false;

  Stall picture_;
  double pictured_at_ = 0;
  bool is_stalled_ = false, is_picture_published_ = false;
  std::vector<std::string> last_told_;

  bool has_unpublished_ = false;
  double published_at_ = 0, publishing_took_ = 0, compared_at_ = 0, comparing_took_ = 0;
  std::map<std::string, double> suspected_since_;  ///< By key. It is infinite once that has been told.
};

}  // namespace culprit::probes::watch
