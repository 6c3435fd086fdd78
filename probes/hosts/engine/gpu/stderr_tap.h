#pragma once

#include <string>

namespace culprit::probes {

/// Diverts standard error for a moment. No call returns the text that the CUDA driver prints there.
class StderrTap {
 public:
  StderrTap();
  StderrTap(const StderrTap&) = delete;
  StderrTap& operator=(const StderrTap&) = delete;
  ~StderrTap();

  void start() const;
  /// What was written since start(). If it could not be diverted it has gone its usual way.
  std::string stop() const;

 private:
  int original_, diverted_;
};

}  // namespace culprit::probes
