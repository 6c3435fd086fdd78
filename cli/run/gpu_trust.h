// `--device auto` uses a GPU only after it has given the CPU's answers.
#pragma once

#include <filesystem>

#include "kernels/gpu.h"

namespace culprit::cli {

/// Remembers a passed self-test, for as long as the GPU, its libraries and the CUDA module stay the same.
class GpuTrust {
 public:
  explicit GpuTrust(const kernels::GpuSurvey& survey);

  bool is_earned() const;
  /// Without a cache that can be written, the test just runs again.
  void record(bool passed) const;

 private:
  std::string subject_;
  std::filesystem::path file_;
};

/// Runs `culprit doctor --quick` unseen. In a process of its own, a GPU that traps or hangs harms no run.
bool run_self_test();

}  // namespace culprit::cli
