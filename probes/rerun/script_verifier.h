// Proves the edits of a script by reruns. docs/fixes.md describes them.
#pragma once

#include "probes/rerun/reruns.h"

namespace culprit::probes::rerun {

class ScriptVerifier {
 public:
  struct Progress {
    std::function<void(const std::string&)> on_info;
    std::function<void(std::int64_t step, std::int64_t steps)> on_step;
  };

  /// `watching` is how the command first runs.
  ScriptVerifier(const watch::WatchOptions& watching, Isolation isolation, Progress progress)
      : watching_(watching), isolation_(isolation), progress_(std::move(progress)) {}

  /// Each record of that first run.
  void note(const watch::Record& record);

  /// Goes through the findings that are `wanted` until one has a verified fix, and gives that one or null.
  /// Throws Interrupted if the user ends it.
  const Finding* verify_first(Report& report, const std::function<bool(const Finding&)>& wanted);

 private:
  bool verify_finding(Finding& finding, const Report& first);
  std::int64_t step_of(const Finding& finding) const;
  std::int64_t steps_for(const Finding& finding, std::int64_t step, bool may_come_later) const;
  Report run(const Rerun& rerun, const std::string& purpose);

  const watch::WatchOptions& watching_;
  Isolation isolation_;
  Progress progress_;

  Json seeds_ = Json::object();
  std::int64_t steps_ = 0;
  std::map<std::string, std::int64_t> reported_by_;  ///< For each rule, a step that its findings came before.
  std::int64_t reruns_ = 0, most_reruns_ = 0;
};

}  // namespace culprit::probes::rerun
