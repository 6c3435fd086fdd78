#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/mapped_file.h"
#include "engine/data/host_array.h"

namespace culprit::engine {

/// Maps the file. Throws InputError.
std::map<std::string, HostArray> read_safetensors(const std::filesystem::path& file);
std::map<std::string, HostArray> read_safetensors(const std::string& name, SharedBytes file);

/// Throws InputError if the file cannot be written.
void write_safetensors(const std::filesystem::path& file, const std::map<std::string, HostArray>& arrays);

}  // namespace culprit::engine
