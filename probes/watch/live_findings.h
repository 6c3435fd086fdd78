// The findings of a job while it runs, each shown once and with its edits.
#pragma once

#include <future>
#include <set>

#include "probes/watch/merge.h"
#include "probes/watch/supervisor.h"

namespace culprit::probes::watch {

class LiveFindings {
 public:
  explicit LiveFindings(const WatchOptions& options) : options_(options) {}

  /// Each record of the job's own launch. Only those may name the interpreter that reads its sources.
  void note(const Record& record);
  const std::string& interpreter() const { return interpreter_; }

  /// For when there are new records.
  void merge(Records records) { merged_ = merge_findings(records); }
  /// Never waits. Edits are found on another thread, since the job needs us for its journals and its output.
  void show_new();
  /// Waits for those whose edits are being found.
  void show_pending();
  /// Whether one that was shown is a reason to stop.
  bool has_error() const { return has_error_; }

  /// For the final report. A finding that is as it was shown keeps the edits that it had.
  void add_edits(std::span<Finding> findings) const;

 private:
  std::vector<Finding> take_unshown();

  const WatchOptions& options_;
  std::string interpreter_;
  std::vector<Merged> merged_;
  std::set<std::tuple<std::string, int, Severity>> shown_;
  std::map<std::string, std::vector<Fix>> fixes_;  ///< By incident.
  bool has_error_ = false;
  std::future<std::vector<Finding>> editing_;
};

}  // namespace culprit::probes::watch
