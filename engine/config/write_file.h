#pragma once

#include <filesystem>
#include <string_view>

namespace culprit::engine {

/// Writes the file whole or not at all: the old content stays until the new one is on the disk. A link
/// keeps its target and a file its permissions. A device or a pipe is just written to. Throws InputError.
void write_file(const std::filesystem::path& file, std::string_view content);

/// Throws the InputError that write_file would, as far as that can be known before there is content.
void require_writable(const std::filesystem::path& file);

}  // namespace culprit::engine
