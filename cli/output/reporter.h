// The end of every command that has findings: ignore, compare, mask, render, write and choose the exit
// status.
#pragma once

#include <functional>
#include <set>

#include "cli/command.h"
#include "cli/console/console.h"
#include "cli/output/known_findings.h"
#include "cli/report/terminal.h"

namespace culprit::cli {

struct ReportOptions {
  std::string json, sarif, junit, html;  ///< Paths, or "-" for standard output.
  std::string trace;                     ///< The same, for a command that also sets `render_trace`.
  std::function<std::string()> render_trace;
  KnownOptions known;
  std::optional<double> loss_tolerance;
  std::string fail_on = "error";
  /// Standard output belongs to a watched program, so text and annotations go to standard error.
  bool keep_off_stdout = false;

  /// They point into this object.
  std::vector<Option> options();
  /// Whether a report is to be written to standard output.
  bool takes_stdout() const;
  /// Whether its findings give exit status 1.
  bool is_failed_by(const Report& report) const;
};

class Reporter {
 public:
  /// Make it before the run: it throws InputError for a path that must not be written, such as one of
  /// `inputs`, and for a bad baseline or --ignore.
  Reporter(ReportOptions options, std::span<const std::string> inputs);

  const KnownFindings& known() const { return known_; }

  /// Prints a finding while the run goes on, unless it is ignored. add() will not print it again.
  /// False if it is ignored or in the baseline, and so no reason to stop.
  bool show_now(const Finding& finding);

  /// Applies --ignore and the baseline, masks credentials, and prints the report as text.
  void add(Report report);

  /// Adds them all, and finishes.
  int report(std::vector<Report> reports);

  /// Writes the files and gives the exit status.
  int finish();

 private:
  void print(const std::string& text);
  int exit_status() const;
  /// Drops a --json that was to renew the baseline.
  void spare_baseline();
  bool write_files() const;

  ReportOptions options_;
  Stream text_stream_;
  KnownFindings known_;
  FindingTest is_known_now_;  ///< For show_now(), whose subject has no name yet.
  std::vector<Report> reports_;
  std::multiset<std::string> shown_;  ///< By fingerprint.
  bool text_lost_ = false;
};

/// Colour and width to suit the stream.
TextStyle style_for(Stream stream);

}  // namespace culprit::cli
