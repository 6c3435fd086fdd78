// NumPy's files. These throw InputError, and use the bytes in place where they can.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "engine/data/column.h"

namespace culprit::engine {

std::unique_ptr<Column> read_npy(const std::string& name, SharedBytes file);

std::vector<std::string> list_npz(const std::filesystem::path& file);
std::unique_ptr<Column> read_npz(const std::filesystem::path& file, const std::string& key);

}  // namespace culprit::engine
