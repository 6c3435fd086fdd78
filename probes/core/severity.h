#pragma once

#include <cstdint>
#include <string_view>

namespace culprit::probes {

enum class Severity : std::uint8_t { Note, Warning, Error };

constexpr std::string_view name_of(Severity severity) {
  if (severity == Severity::Error) return "error";
  return severity == Severity::Warning ? "warning" : "note";
}

}  // namespace culprit::probes
