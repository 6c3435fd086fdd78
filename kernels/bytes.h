#pragma once

#include <string>

namespace culprit::kernels {

/// "12 bytes", "1.5 GiB"
std::string format_bytes(std::size_t bytes);

}  // namespace culprit::kernels
