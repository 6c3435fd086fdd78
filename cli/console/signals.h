#pragma once

#include <atomic>

namespace culprit::cli {

/// From now on Ctrl-C or SIGTERM sets the flag that this returns. A second one ends the process.
const std::atomic<bool>& catch_interrupts();

/// A closed pipe or a limit on file size then fails the write, and does not end the process before
/// its reports are out. Child processes do not inherit this.
void report_failed_writes_as_errors();

}  // namespace culprit::cli
