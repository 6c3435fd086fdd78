#pragma once

#include <span>
#include <string_view>

#include "probes/incident.h"

namespace culprit::probes {

enum class Severity : std::uint8_t { Note, Warning, Error };

struct Fix {
  std::string description;
  Json patch;             ///< JSON Patch for the config; null where there is only advice.
  bool verified = false;  ///< True only after a rerun showed the fault gone and no new one.
};

/// An incident put into words.
struct Finding : Incident {
  Severity severity = Severity::Error;
  std::string message;      ///< A headline that stands alone.
  std::string fingerprint;  ///< Stable when lines move.
  std::vector<std::string> notes;
  std::vector<Fix> fixes;  ///< Best first.
};

/// Adds the severity, wording, site labels, fingerprint and advice of the incident's rule.
Finding describe(Incident incident);

/// Every rule that a probe can report, which is what --probes chooses from.
std::span<const std::string_view> probe_names();

}  // namespace culprit::probes
