// Edits of a Python program that cure a finding. docs/script-edits.md lists them.
#pragma once

#include "probes/report/finding.h"

namespace culprit::probes {

/// Makes each finding's fixes of its remedies, which it uses up: edits first, and then the advice that gave
/// none. Call it before the findings are masked, which drops their remedies too. `python` parses the source.
/// If it cannot be run, or a file has changed since the finding, the advice stands alone.
///
/// With `applied`, the findings come from a rerun in which that fix was in force. Each new fix then holds
/// both edits, and describes only its own. `command` started the job, and shows which script imports the
/// findings' files.
void propose_script_fixes(const std::string& python, std::span<Finding> findings,
                          const Fix* applied = nullptr, const std::vector<std::string>& command = {});

}  // namespace culprit::probes
