#pragma once

#include <filesystem>
#include <string_view>

#include "engine/data/column.h"

namespace culprit::engine {

/// Whether a file with this content may be in MNIST's format, gzipped or not.
bool looks_like_idx(std::string_view content);

/// Throws InputError.
std::unique_ptr<Column> read_idx(const std::filesystem::path& file);

}  // namespace culprit::engine
