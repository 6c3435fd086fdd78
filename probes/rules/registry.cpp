#include "probes/rules/registry.h"

#include "probes/core/rule.h"

namespace culprit::probes {

#define CULPRIT_RULE(name) \
  namespace name {         \
  extern const Rule rule;  \
  }
#include "rule_list.inc"
#undef CULPRIT_RULE

std::span<const Rule* const> all_rules() {
#define CULPRIT_RULE(name) &name::rule,
  static constexpr const Rule* kRules[] = {
#include "rule_list.inc"
  };
#undef CULPRIT_RULE
  return kRules;
}

const Rule* find_rule(std::string_view name) {
  const auto rules = all_rules();
  const auto found = std::ranges::find(rules, name, &Rule::name);
  return found != rules.end() ? *found : nullptr;
}

}  // namespace culprit::probes
