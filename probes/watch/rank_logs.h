// The logs of ranks in a watch folder. Each is a file in its launch's folder that is replaced whole, with a
// line for what is compared, and a line for the details.
#pragma once

#include <filesystem>
#include <map>

#include "probes/core/rank_log.h"
#include "probes/watch/records.h"

namespace culprit::probes::watch {

/// False if it cannot be written.
bool publish_log(const std::filesystem::path& launch, std::int64_t pid, const RankLog& log,
                 const RankDetails& details);

/// What a comparison has found. It is kept as a record, since the logs move on.
struct Compared {
  std::string key;  ///< The same for one rule in one job, on all nodes.
  Incident incident;

  Json fields() const { return {{"key", key}, {"incident", incident}}; }
  bool is_among(Records records) const;
};

class RankLogs {
 public:
  /// Reads those of a launch again, unless they have ended or are unchanged.
  void read_launch(const std::filesystem::path& launch);
  /// The same for every launch of a watch folder.
  void read_folder(const std::filesystem::path& folder);
  /// The logs that are there now count only once they change. Until then they may be an earlier job's.
  void set_aside(const std::filesystem::path& folder);

  bool is_empty() const { return logs_.empty(); }
  /// What the rules find by comparing them, at most once for each rule and job.
  std::vector<Compared> compare() const;
  /// What keeps some ranks out of that comparison. Empty if nothing does.
  std::string why_not_compared() const;

 private:
  struct File {
    std::size_t index;  ///< Among the logs.
    std::size_t hash;   ///< Of its first line.
  };

  /// The ranks that these share a group with, and of which there is no log.
  std::vector<std::int64_t> missing_ranks() const;

  std::map<std::filesystem::path, File> files_;
  std::map<std::filesystem::path, std::size_t> set_aside_;  ///< With the same hash.
  std::vector<RankLog> logs_;
};

}  // namespace culprit::probes::watch
