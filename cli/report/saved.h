// Reports as JSON text and files.
#pragma once

#include <filesystem>

#include "cli/report/story.h"

namespace culprit::cli {

/// Indented, with a final newline. Bytes that are not UTF-8, as a path may hold, become U+FFFD.
std::string json_text(const probes::Json& json);

std::string render_json(Reports reports);

/// Reads what --json wrote. Throws InputError.
std::vector<Report> load_reports(const std::filesystem::path& file);

}  // namespace culprit::cli
