#pragma once

#include <set>

#include "probes/core/host.h"
#include "probes/report/finding.h"

namespace culprit::probes {

/// Turns the verdicts of one run into findings. One cause is one finding, however often it is given.
class Ledger {
 public:
  /// The run goes on past an error that `is_known`, which may be null.
  explicit Ledger(std::function<bool(const Finding&)> is_known) : is_known_(std::move(is_known)) {}

  /// A verdict that is not certain waits, since its incident takes a replay.
  void add(const Verdict& verdict);
  void conclude_waiting();

  bool has_new_error() const { return has_new_error_; }
  /// Those that have come since the last call.
  std::vector<Finding> take() { return std::exchange(findings_, {}); }

 private:
  void conclude(const Verdict& verdict);

  std::function<bool(const Finding&)> is_known_;
  std::map<std::string, Verdict> waiting_;  ///< By key.
  std::set<std::tuple<std::string, Severity, std::string, int>> causes_;
  std::vector<Finding> findings_;
  bool has_new_error_ = false;
};

}  // namespace culprit::probes
