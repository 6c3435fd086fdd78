#pragma once

#include <map>

#include "probes/finding.h"

namespace culprit::probes {

enum class Status : std::uint8_t { Clean, Findings, Error, Interrupted };

struct ProbeStatus {
  bool ran = true;
  std::string reason;  ///< Why it did not.
};

/// Values in step order. A long run keeps every `stride`-th one.
struct Curve {
  std::vector<double> values;
  std::int64_t stride = 1;
};

/// Why culprit could not diagnose.
struct Failure {
  std::string message, help;
  Site site;
};

/// A question that `culprit check` could not answer without real floats.
struct Undecided {
  std::string message;
  Site site;
};

/// Everything that one config or one watched command gave.
struct Report {
  std::string subject;  ///< The config's path, or the watched command.
  Status status = Status::Clean;
  Json environment = Json::object();  ///< version, device, libraries, seed, command
  std::int64_t steps_completed = 0;
  double seconds = 0;
  std::map<std::string, ProbeStatus> probes;
  std::vector<Finding> findings;                               ///< Errors first.
  std::map<std::string, std::map<std::string, Curve>> curves;  ///< By phase, then variable.
  std::map<std::string, Curve> gradient_norms;                 ///< By phase, if asked for.
  std::vector<Undecided> undecided;
  std::optional<Failure> failure;  ///< Set when the status is Error.
};

}  // namespace culprit::probes
