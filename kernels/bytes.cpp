#include "kernels/bytes.h"

#include <fmt/core.h>

namespace culprit::kernels {

std::string format_bytes(std::size_t bytes) {
  if (bytes < 100'000) return fmt::format("{} bytes", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; amount >= 1024; amount /= 1024) ++prefix;
  return fmt::format("{:.1f} {}iB", amount, *prefix);
}

}  // namespace culprit::kernels
