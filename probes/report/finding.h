#pragma once

#include <map>
#include <span>
#include <string_view>

#include "probes/core/incident.h"
#include "probes/core/remedy.h"
#include "probes/core/set_up.h"
#include "probes/core/severity.h"

namespace culprit::probes {

/// Whole lines of a file, with their line ends, and what takes their place.
struct TextEdit {
  int line = 0;  ///< The first line removed, or the one that the added lines go before. From 1.
  std::string removed, added;
  std::string file;  ///< Empty for a config.

  bool operator==(const TextEdit&) const = default;
};

/// The exact bytes of a script's file: on the disk, and with a fix in force.
struct Rewritten {
  std::string before, after;

  bool operator==(const Rewritten&) const = default;
};

struct Fix {  // NOLINT(bugprone-exception-escape): a null Json throws nothing.
  std::string description;
  Json patch;                   ///< JSON Patch for the config; null for a script, and for mere advice.
  bool verified = false;        ///< True only after a rerun showed the fault gone and no new one.
  std::vector<TextEdit> edits;  ///< What it does to the text, by file and line, for reports to show.
  std::map<std::string, Rewritten> files;  ///< Of a script, by absolute path. Not part of a report.
};

/// An incident put into words.
struct Finding : Incident {
  Severity severity = Severity::Error;
  std::string message;        ///< A headline that stands alone.
  std::string fingerprint;    ///< Stable when lines move.
  std::vector<Site> related;  ///< Off the way from cause to symptom, such as the layer to resize.
  std::vector<std::string> notes;
  std::vector<Fix> fixes;           ///< Best first.
  std::vector<Remedy> remedies;     ///< What the fixes are made from. Not part of a report.
  std::optional<bool> in_baseline;  ///< Unset unless the report was compared with a baseline.
  std::string ignored_because;      ///< The user's reason, in Report::ignored.
};

inline bool is_error(const Finding& finding) { return finding.severity == Severity::Error; }

/// The evidence that any rule's finding may have.
struct SharedEvidence : LibraryEvidence {
  std::vector<std::int64_t> ranks;
  std::string repro, replay, test;
  std::vector<std::string> tests;

  void fields(auto&& field) {
    field("ranks", ranks, "Every rank that saw it");
    field("repro", repro, "What `--save-repro` wrote");
    field("replay", replay, "Under `watch`: the script among that which repeats the failing step");
    field("test", test, "Under pytest: the node id of the first test that failed with it");
    field("tests", tests, "Every such test, if there are several");
    LibraryEvidence::fields(field);
  }
};

/// Adds the severity, wording, site labels, fingerprint and advice of the incident's rule.
Finding describe(Incident incident);

/// Whether `other` tells of the same fault, nearer its cause.
bool is_explained_by(const Finding& finding, const Finding& other);
/// Where two rules have seen one fault, leaves only the finding that is nearer its cause.
void drop_explained(std::vector<Finding>& findings);

/// Every rule that a probe can report, which is what --probes chooses from.
std::vector<std::string_view> probe_names();

/// The one rule that comes from comparing two reports, and not from a probe.
inline constexpr std::string_view kLossRegression = "loss-regression";

}  // namespace culprit::probes
