#pragma once

#include <filesystem>
#include <string>

namespace culprit::cli {

struct Comparison {
  bool agrees;
  std::string summary;
};

/// Runs the config with which the helper compares the imported model's outputs with PyTorch's.
/// `tolerance` is relative to the largest value of each output.
Comparison compare_with_pytorch(const std::filesystem::path& check, double tolerance);

}  // namespace culprit::cli
