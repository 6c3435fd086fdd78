#include "cli/export/heading.h"

#include <fmt/core.h>
#include <zlib.h>

#include "cli/export/python_text.h"

namespace culprit::cli {
namespace {

constexpr std::string_view kHeadingStart = "# The training run of ";

std::string heading_end(std::string_view code) {
  const auto checksum = crc32_z(0, reinterpret_cast<const Bytef*>(code.data()), code.size());
  return fmt::format(", written by `culprit export` (checksum {:08x}).", checksum);
}

}  // namespace

std::string with_heading(const std::string& config_name, std::string_view code) {
  return fmt::format("{}{}{}\n{}", kHeadingStart, string_literal(config_name), heading_end(code), code);
}

bool is_unedited_export(std::string_view script) {
  const std::size_t end = script.find('\n');
  if (end == std::string_view::npos || !script.starts_with(kHeadingStart)) return false;
  const std::string_view heading = script.substr(0, end);
  return heading.ends_with(heading_end(script.substr(end + 1))) ||
         heading.ends_with(", written by `culprit export`.");
}

}  // namespace culprit::cli
