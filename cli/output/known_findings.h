// The findings that the command line excuses, with --ignore or --baseline.
#pragma once

#include <filesystem>
#include <functional>

#include "cli/command.h"
#include "cli/report/story.h"
#include "probes/report/ignore.h"

namespace culprit::cli {

struct KnownOptions {
  std::string baseline;
  std::vector<std::string> ignore;

  /// They point into this object.
  std::vector<Option> options();
};

using FindingTest = std::function<bool(const Finding&)>;

class KnownFindings {
 public:
  KnownFindings() = default;
  /// Throws InputError for a bad baseline or --ignore.
  explicit KnownFindings(const KnownOptions& options);

  /// With one subject, a baseline of one report is paired with it whatever their names.
  void expect_subjects(std::size_t count) { one_subject_ = count <= 1; }

  bool is_ignored(const Finding& finding) const;

  /// Tells whether a finding on this subject is ignored or in the baseline. It points into this object.
  FindingTest test_for(const std::string& subject) const;

  /// Compares the report with the baseline, and moves what is ignored out of its findings.
  void apply(Report& report, std::optional<double> loss_tolerance = {}) const;

 private:
  const Report* baseline_of(const std::string& subject) const;

  std::vector<probes::Ignore> ignores_;
  std::string baseline_file_;
  std::map<std::filesystem::path, Report> baseline_;  ///< By subject.
  bool one_subject_ = true;
};

/// Throws InputError, with the nearest spelling, unless `name` is a rule.
void require_rule(const std::string& name);

}  // namespace culprit::cli
