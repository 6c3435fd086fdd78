// Stands between a program and our standard error, and keeps back the driver's line for each asserting
// thread.
#pragma once

#include <optional>
#include <string>

#include "base/spawn.h"
#include "probes/hosts/cuda/assert_text.h"

namespace culprit::probes::watch {

class AssertFilter {
 public:
  /// If our standard error is a terminal, so is the program's. It keeps flowing after we end or are killed.
  AssertFilter();
  AssertFilter(const AssertFilter&) = delete;
  AssertFilter& operator=(const AssertFilter&) = delete;
  ~AssertFilter();

  /// For the program to write to.
  int input() const { return input_; }
  /// Becomes readable when there is something for pump() to do.
  int descriptor() const { return output_; }

  /// Passes on what has come, without waiting. An unfinished line, such as a progress bar, goes out once a
  /// call finds nothing new.
  void pump();

  const cupti::AssertSummary& asserts() const { return asserts_; }

 private:
  int input_ = -1, output_ = -1;
  std::optional<Standby> successor_;
  std::string unfinished_;
  cupti::AssertSummary asserts_;
};

}  // namespace culprit::probes::watch
