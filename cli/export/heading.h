// The first line of an exported script, whose checksum tells whether someone has edited the rest.
#pragma once

#include <string>
#include <string_view>

namespace culprit::cli {

std::string with_heading(const std::string& config_name, std::string_view code);

/// Also true of a script of release 0.1.0, which wrote no checksum.
bool is_unedited_export(std::string_view script);

}  // namespace culprit::cli
