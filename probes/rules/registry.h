// Every rule. The build lists them: each file or folder beside this one defines `<its name>::rule`.
#pragma once

#include <span>
#include <string_view>

namespace culprit::probes {

struct Rule;

/// In name order.
std::span<const Rule* const> all_rules();

/// Null if there is none of that name.
const Rule* find_rule(std::string_view name);

}  // namespace culprit::probes
