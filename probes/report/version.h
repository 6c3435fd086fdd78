#pragma once

#include <string_view>

namespace culprit::probes {

std::string_view version();

}  // namespace culprit::probes
