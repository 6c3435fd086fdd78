// Finds rules by the symptoms on their pages.
#pragma once

#include "cli/report/rule_pages.h"

namespace culprit::cli {

struct RuleMatch {
  RulePage page;
  std::string_view symptom;  ///< Empty if the text names the rule, as a finding's headline does.
};

/// The rules whose error texts `text` holds, in the order of those. If there are none, `text` is taken for a
/// description, and the result is the rules with a symptom that has most of its words.
std::vector<RuleMatch> find_rules(std::string_view text);

}  // namespace culprit::cli
