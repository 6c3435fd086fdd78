#pragma once

#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "base/location.h"

namespace culprit {

/// A config or data file that cannot be used. It ends the command with exit status 2.
/// The message names the file, unless that is the config, and the cause.
class InputError : public std::runtime_error {
 public:
  explicit InputError(const std::string& message, std::string help = {}, std::optional<Location> where = {})
      : std::runtime_error(message), help(std::move(help)), where(std::move(where)) {}

  std::string help;               ///< What to do about it.
  std::optional<Location> where;  ///< Filled in on the way up by whoever knows the config entry.
};

/// "did you mean `x`?", or nothing if no candidate is close.
std::string suggest_spelling(std::string_view wrong, std::span<const std::string> candidates);

/// The nearest spelling if there is one, and otherwise the candidates.
std::string suggest_or_list(std::string_view wrong, std::span<const std::string> candidates);

}  // namespace culprit
