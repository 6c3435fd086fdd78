#pragma once

#include <filesystem>

namespace culprit::cli {

/// Absolute and without links, as far as the file system allows.
std::filesystem::path resolved_path(const std::filesystem::path& path);

/// From the working folder, for an absolute path under that. Any other stays as it is.
std::string path_from_here(const std::string& file);

/// The file's path from the root of its repository, which is how CI systems know it. Without a
/// repository the root is the working directory, and a file outside that has its absolute path.
std::filesystem::path repository_path(const std::filesystem::path& file);

}  // namespace culprit::cli
