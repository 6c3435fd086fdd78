// docs/rules, built into the executable.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace culprit::cli {

struct RulePage {
  std::string_view rule;
  std::string_view markdown;

  /// The paragraph under the title, on one line.
  std::string summary() const;
};

std::span<const RulePage> rule_pages();

/// An empty page if there is no such rule.
RulePage page_of(std::string_view rule);

}  // namespace culprit::cli
