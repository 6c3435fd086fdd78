#pragma once

#include <string>
#include <string_view>

#include "probes/core/site.h"

namespace culprit::probes {

/// 16 hex digits for a finding, made from what its cause says and not from where or when it ran. They
/// stay the same when lines move, a file is indented anew, or the project is checked out elsewhere.
std::string fingerprint(std::string_view rule, const Site& cause, std::string_view identity);

bool is_fingerprint(std::string_view text);

}  // namespace culprit::probes
