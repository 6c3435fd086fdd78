#pragma once

#include <string>
#include <vector>

namespace culprit::cli {

/// Runs the command that the arguments name, and gives the exit status. Throws nothing.
int run_command_line(const std::vector<std::string>& arguments);

}  // namespace culprit::cli
