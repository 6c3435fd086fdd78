// Lets a program see the machine's files and change none of them. It guards against accidents, such as a
// checkpoint that is saved again, and not against a program that wants to get out.
#pragma once

#include <filesystem>

namespace culprit::probes::rerun {

enum class Isolation : std::uint8_t {
  All,    ///< As Files, and the only network is the loopback.
  Files,  ///< What it writes lands in a scratch folder.
  None,
};

/// Moves the calling process, which must have one thread, into Linux namespaces of its own. Writes go to
/// `scratch`, an empty folder, except those in `shared`. Throws std::system_error if that is not allowed.
void enter_sandbox(Isolation isolation, const std::filesystem::path& scratch,
                   const std::filesystem::path& shared);

}  // namespace culprit::probes::rerun
