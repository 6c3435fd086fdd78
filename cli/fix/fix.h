// The two forms of `culprit fix`, and what they share.
#pragma once

#include <functional>

#include "cli/command.h"
#include "cli/console/console.h"

namespace culprit::cli {

std::unique_ptr<Command> make_fix_config_command();
std::unique_ptr<Command> make_fix_script_command();

/// Prints the diff that `diff_with` gives for that many lines of context, with its credentials masked.
void show_diff(Stream stream, const std::function<std::string(int context)>& diff_with);

/// Throws InputError unless the file still holds `text`.
void require_unchanged(const std::string& file, std::string_view text);

}  // namespace culprit::cli
