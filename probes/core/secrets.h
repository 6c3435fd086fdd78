// Keeps credentials out of what culprit shows and stores. It is linked into watched processes too, so it
// uses the standard library alone.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace culprit::probes {

/// Masks the credentials in shell, Python, JSON or prose: values whose names say so, the passwords and
/// signatures of URLs, and tokens of a well-known shape. Each character becomes one `*`, so columns stay
/// where they were. The time is linear, and masked text is left as it is.
std::string mask_secrets(std::string_view text);

/// The same for a command's arguments. Here each credential becomes `***`, so that the command reads the
/// same after a token has been replaced.
std::vector<std::string> mask_secrets(std::span<const std::string> command);

/// A path stays whole, since baselines and annotations go by it. But a URL or a command may be in its place.
void mask_path(std::string& path);

}  // namespace culprit::probes
