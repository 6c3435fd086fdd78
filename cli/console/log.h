// Messages about the command itself, on standard error. Users' text in them is made printable.
#pragma once

#include <string_view>

namespace culprit::cli {

void log_error(std::string_view message, std::string_view help = {});
void log_warning(std::string_view message);
void log_info(std::string_view message);

}  // namespace culprit::cli
