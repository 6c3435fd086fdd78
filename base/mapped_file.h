#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace culprit {

/// Read-only bytes, valid while `owner` lives.
struct SharedBytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
};

/// Throws InputError, offering the nearest name in the folder if the file is missing.
SharedBytes map_file(const std::filesystem::path& file);

}  // namespace culprit
