// docs/rules, built into the executable.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace culprit::cli {

struct RulePage {
  std::string_view rule;
  std::string_view markdown;

  /// The paragraph under the title, on one line.
  std::string summary() const;
  /// The items under "What you see", of one line each. One in backticks is an error's text.
  std::vector<std::string_view> symptoms() const;
  /// The page without its last section, "Evidence", which is generated.
  std::string_view guide() const;
};

std::span<const RulePage> rule_pages();

/// An empty page if there is no such rule.
RulePage page_of(std::string_view rule);

}  // namespace culprit::cli
