#pragma once

#include <filesystem>
#include <string_view>

namespace culprit {

/// Whether it is a pipe, a terminal, /dev/null or the like, to which writing only adds.
bool is_stream(const std::filesystem::path& file);

/// Writes the file whole or not at all: the old content stays until the new one is on the disk. A file keeps
/// its links, owner, group and permissions. A stream is just written to. Throws InputError.
void write_file(const std::filesystem::path& file, std::string_view content);

/// Throws the InputError that write_file would, as far as that can be known before there is content.
void require_writable(const std::filesystem::path& file);

}  // namespace culprit
