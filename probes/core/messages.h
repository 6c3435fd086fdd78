// PyTorch has few types of errors, so only its words tell one from another.
#pragma once

#include <string_view>

namespace culprit::probes {

/// Whether the message has any of these.
bool says(std::string_view message, const auto&... words) {
  return ((message.find(words) != std::string_view::npos) || ...);
}

}  // namespace culprit::probes
